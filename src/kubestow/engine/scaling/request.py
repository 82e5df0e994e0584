"""What the autoscaler tells the engine in one pass. The planner leaves all of it at its defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ScaleRequest:
    """What one plan may do."""

    closed: Mapping[str, str] = field(default_factory=dict)
    """The groups that must not scale up now, each with the reason."""
    template_mismatches: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By a pod's `needs_digest`: the groups whose new and upcoming nodes it must not count on."""
    removable: frozenset[str] | None = None
    """The only nodes that scale-down considers."""
    max_drains: int | None = None
    """For how many nodes with pods to move scale-down simulates a drain."""
    replaced: frozenset[str] = frozenset()
    """Nodes that others have been added for. Scale-down considers them however full they are."""
    max_replaced: int | None = None
    """How many nodes consolidation may replace."""
    repackable: frozenset[str] | None = None
    """The only nodes that repacking takes pods from."""
