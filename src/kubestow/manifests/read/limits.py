"""How much input is accepted. Each limit is far above what a cluster of 150,000 pods needs."""

FILE_BYTES = 8 << 30
OBJECT_BYTES = 64 << 20
OBJECTS = 5_000_000
NESTING = 200
ALIAS_BYTES = 16 << 20
"""What YAML aliases may add to one object; to a whole file, ALIAS_RATIO times its size on top of that."""
ALIAS_RATIO = 100
MADE_PODS = 1_000_000
