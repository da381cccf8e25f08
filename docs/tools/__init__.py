"""What writes the reference pages from the code, and builds the site. None of it is installed."""
