"""One module for each command. Each imports torch only once it runs, so `--help` is instant."""
