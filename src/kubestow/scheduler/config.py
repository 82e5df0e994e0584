"""The Handle of either role, from the command line's choices."""

from collections.abc import Sequence
from dataclasses import dataclass

from kubestow.api.errors import InputError
from kubestow.api.pod import DEFAULT_SCHEDULER
from kubestow.api.scheduler_config import Profile, SchedulerConfig, parse_gates
from kubestow.engine import plugins as built_in
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.plugins.numa_scoring import NUMAScoring, ScoringStrategy
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.profile_edits import with_numa_scoring, without
from kubestow.manifests.scheduler_config import load_scheduler_config

_STRATEGIES: dict[str, ScoringStrategy] = {
    "fewest": "LeastNUMANodes",
    "least-allocated": "LeastAllocated",
    "most-allocated": "MostAllocated",
    "balanced": "BalancedAllocation",
}
_STOCK = [kind.name for kind in built_in.DEFAULT if kind is not KubeletAdmission]


@dataclass(frozen=True)
class SchedulerFlags:
    scheduler_config: str | None = None
    feature_gates: str = ""
    numa_scoring: str | None = None
    """None leaves it to the configuration, or if that is silent, means `fewest`."""
    strategy: str = "default"


def standalone_handle(choices: SchedulerFlags, names: Sequence[str]) -> Handle:
    """One profile for each name: the configuration's of that name, or else its default scheduler's."""
    config = _load(choices)
    known = {profile.scheduler_name: profile for profile in config.profiles or (Profile(),)}
    profiles = []
    for name in dict.fromkeys(names):
        if not (profile := known.get(name) or known.get(DEFAULT_SCHEDULER)):
            raise InputError(f"{choices.scheduler_config}: there is no profile for {name}, nor for {DEFAULT_SCHEDULER}")
        profiles.append(profile.replace(scheduler_name=name))
    return _build(choices, config.replace(profiles=tuple(profiles)))


def extender_handle(choices: SchedulerFlags) -> Handle:
    """Only the plugins that kube-scheduler lacks: it runs the others itself."""
    profiles = _load(choices).profiles or (Profile(),)
    return _build(
        choices, SchedulerConfig(tuple(without(profile, _STOCK) for profile in profiles)), choose_devices=False
    )


def _load(choices: SchedulerFlags) -> SchedulerConfig:
    return load_scheduler_config(choices.scheduler_config) if choices.scheduler_config else SchedulerConfig()


def _build(choices: SchedulerFlags, config: SchedulerConfig, *, choose_devices: bool = True) -> Handle:
    profiles = tuple(_scoring(profile, choices.numa_scoring) for profile in config.profiles)
    config, gates = config.replace(profiles=profiles), parse_gates(choices.feature_gates)
    return Handle(config, gates=gates, strategy=choices.strategy, choose_devices=choose_devices)


def _scoring(profile: Profile, choice: str | None) -> Profile:
    if choice == "none":
        return without(profile, [NUMAScoring.name])
    return with_numa_scoring(profile, _STRATEGIES[choice] if choice else None)
