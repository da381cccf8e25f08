"""Speed, measured beside a baseline. docs/speed.md gives the method and the figures."""
