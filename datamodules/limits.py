"""Sizes far above real use. Past them a file is taken for a mistake, and refused before it costs memory."""

MAX_PIXELS = 160_000_000
MAX_CAPTION_CHARACTERS = 10_000
MAX_REGIONS = 4_096
MAX_WIDTH = 65_536
MAX_NUMBERS_PER_IMAGE = 2**24
MAX_SHARDS = 256  # A reader keeps one file open for each.
