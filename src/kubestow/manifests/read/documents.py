"""What the JSON and YAML readers hand to the decoder."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

Head = dict[str, Any]
"""The fields of a list other than `items`. It fills up as the list is read, since `kind` may follow the items."""

RawDocument = tuple[Raw, str, Head | None]
"""One JSON value, its place in the file, and the head of the list that it is an item of."""

OnDuplicate = Callable[[str, str], None]
"""Is told a key that a mapping has twice, and its place in the file."""


class Unreadable(Exception):
    """An error in a file. Whoever knows the file's name turns it into an InputError."""
