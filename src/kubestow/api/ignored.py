"""Objects of the input that were not judged."""

from kubestow.api.meta import Struct


class Ignored(Struct, frozen=True):
    """Objects of one kind that were left out for one reason."""

    api_version: str
    kind: str
    count: int = 1
    """0 if they could not be listed."""
    makes_pods: bool = False
    """Whether they are pods or probably lead to some."""
    reason: str = ""
    """Empty for a kind that is not read."""
    blocking: bool = False
    """Whether no answer can be relied on without them."""
