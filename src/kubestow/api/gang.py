"""A gang, in the one form that every declaration is brought to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

HYPER_NODE_TIER = "topology.volcano.sh/tier-"
"""With a number, this stands for a tier of Volcano's HyperNodes wherever a level is named."""


class Slice(NamedTuple):
    """Every run of `size` pods, by their index, has a domain of its own."""

    size: int
    required: str = ""
    preferred: str = ""


@dataclass(frozen=True)
class TopologyRequest:
    """A level is the key of a node label, and a domain is the nodes that agree on it."""

    required: str = ""
    preferred: str = ""
    slices: tuple[Slice, ...] = ()
    """Nested, the widest first."""
    topology_name: str = ""
    """The Topology object that orders the levels, if the declaration names one."""

    def __bool__(self) -> bool:
        return bool(self.required or self.preferred or self.slices)

    @property
    def levels(self) -> list[str]:
        named = (
            self.required,
            self.preferred,
            *(key for each in self.slices for key in (each.required, each.preferred)),
        )
        return list(dict.fromkeys(filter(None, named)))


class GangName(NamedTuple):
    """What declares the gang: a PodGroup, or a workload."""

    kind: str
    """Qualified by its API group."""
    key: str

    def __str__(self) -> str:
        return f"{self.kind.partition('.')[0]} {self.key}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Subgroup:
    members: tuple[str, ...] = ()
    """The keys of its pods, running or pending, that are in none of its subgroups."""
    min_count: int = 0
    """How many pods must run, those of its subgroups included."""
    subgroups: tuple["Subgroup", ...] = ()
    min_subgroups: int | None = None
    """How many subgroups must reach their own minimum; by default all. The others get no pod placed."""
    topology: TopologyRequest = TopologyRequest()
    title: str = ""
    """The subgroup's name, for messages."""

    def walk(self) -> Iterator["Subgroup"]:
        yield self
        for each in self.subgroups:
            yield from each.walk()

    @property
    def all_members(self) -> list[str]:
        return [key for each in self.walk() for key in each.members]


@dataclass(frozen=True, eq=False, kw_only=True)
class Gang(Subgroup):
    name: GangName
    min_resources: Mapping[str, int] = field(default_factory=dict)
    """What must be free in the whole cluster before it starts."""
    disrupted_singly: bool = False
    """Its declaration says that a member may be preempted or evicted alone."""
    group_missing: bool = False
    """Its pods name a PodGroup that is not there, so all of them are taken to be needed."""
    invalid: str = ""
    """What is wrong with the declaration, if anything. Such a gang does not start."""
    warnings: tuple[str, ...] = ()

    @property
    def levels(self) -> list[str]:
        return list(dict.fromkeys(level for each in self.walk() for level in each.topology.levels))
