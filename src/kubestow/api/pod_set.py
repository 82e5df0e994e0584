"""A workload's pods, as templates and counts. The term is Kueue's."""

from dataclasses import dataclass

from kubestow.api.pod import PodTemplate

MAIN = "main"
"""The name of a workload's only pod set."""


@dataclass(frozen=True)
class PodSet:
    name: str
    template: PodTemplate
    count: int
    """How many of these pods run at the same time."""
    path: str = "spec.template"
    """Where the template is in the workload's manifest, as in `spec.roles[0].template`."""
