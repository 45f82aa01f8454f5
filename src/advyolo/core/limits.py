"""Limits on input, well above what real datasets hold. `docs/data.md` states them."""

from advyolo.core.errors import InputError

PIXELS = 500_000_000
BOXES_PER_IMAGE = 100_000
CLASSES = 10_000
LABEL_BYTES = 32 << 20
JSON_BYTES = 2 << 30
YAML_BYTES = 1 << 20
YAML_NODES = 100_000
NESTING = 32
ARCHIVE_BYTES = 4 << 30


def check(where: object, amount: int, limit: int, unit: str) -> None:
    """Raise an InputError that names `where` if an amount is over its limit."""
    if amount > limit:
        raise InputError(f"{where}: {amount:,} {unit} is over the limit of {limit:,}")
