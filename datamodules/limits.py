"""Sizes far above real use. Past them input is taken for a mistake, and refused before it costs memory."""

MAX_PIXELS = 160_000_000
MAX_CAPTION_CHARACTERS = 10_000
MAX_REGIONS = 4_096
MAX_WIDTH = 65_536
MAX_NUMBERS_PER_IMAGE = 2**24
MAX_SHARDS = 256  # A reader keeps one file open for each.
MAX_GRID = 64
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 16, 2_048

MAX_FILE_BYTES = 8 * 10**9
MAX_EXPANSION = 100  # Of a compressed file. Real captions shrink to between a third and a twentieth.
ALWAYS_UNPACKED_BYTES = 100 * 10**6  # Whatever the expansion.
MAX_TABLE_LINES = 20_000_000
MAX_SHEET_CELLS = 20_000_000

MAX_CAPTION_TOKENS = 16_384  # Above the tokens of the longest caption.
MAX_CAPTIONS_PER_IMAGE = 1_024  # A beam, its n_best, or samples.
MAX_LAYER_WIDTH = 8_192
MAX_FEEDFORWARD_WIDTH = 4 * MAX_LAYER_WIDTH
MAX_REPEATS = 128  # Layers, heads, review steps or folds.
MAX_WORKERS = 256  # Processes on one node: its devices, or one loader's workers.
