"""From `--scheduler-config`, `--feature-gates` and `--strategy` to the Handle of each command."""

from collections.abc import Sequence
from dataclasses import dataclass

from kubestow.api.errors import InputError
from kubestow.api.pod import DEFAULT_SCHEDULER
from kubestow.api.scheduler_config import Profile, SchedulerConfig, parse_gates
from kubestow.api.versions import Version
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
_IN_TREE = [kind.name for kind in built_in.DEFAULT if kind is not KubeletAdmission]


@dataclass(frozen=True)
class SchedulerFlags:
    scheduler_config: str | None = None
    feature_gates: str = ""
    numa_scoring: str | None = None
    """None leaves it to the configuration, or if that is silent, means `fewest`."""
    strategy: str = "default"
    kubernetes_version: Version | None = None
    """None leaves it to the cluster."""


def simulation_handle(flags: SchedulerFlags) -> Handle:
    """The profiles as they are configured, for the planner and the autoscaler."""
    return _build(flags, _load(flags))


def standalone_handle(flags: SchedulerFlags, names: Sequence[str]) -> Handle:
    """One profile for each name: the configuration's of that name, or else its default scheduler's."""
    config = _load(flags)
    known = {profile.scheduler_name: profile for profile in config.profiles or (Profile(),)}
    profiles = []
    for name in dict.fromkeys(names):
        if not (profile := known.get(name) or known.get(DEFAULT_SCHEDULER)):
            raise InputError(f"{flags.scheduler_config}: there is no profile for {name}, nor for {DEFAULT_SCHEDULER}")
        profiles.append(profile.replace(scheduler_name=name))
    return _build(flags, config.replace(profiles=_scoring(profiles, flags.numa_scoring)))


def extender_handle(flags: SchedulerFlags) -> Handle:
    """Only the plugins that kube-scheduler lacks: it runs the others itself."""
    profiles = [without(profile, _IN_TREE) for profile in _load(flags).profiles or (Profile(),)]
    return _build(flags, SchedulerConfig(_scoring(profiles, flags.numa_scoring)), choose_devices=False)


def _load(flags: SchedulerFlags) -> SchedulerConfig:
    return SchedulerConfig() if flags.scheduler_config is None else load_scheduler_config(flags.scheduler_config)


def _build(flags: SchedulerFlags, config: SchedulerConfig, *, choose_devices: bool = True) -> Handle:
    gates = parse_gates(flags.feature_gates)
    handle = Handle(config, gates=gates, strategy=flags.strategy, choose_devices=choose_devices)
    handle.set_version(flags.kubernetes_version)
    return handle


def _scoring(profiles: Sequence[Profile], choice: str | None) -> tuple[Profile, ...]:
    if choice == "none":
        return tuple(without(profile, [NUMAScoring.name]) for profile in profiles)
    return tuple(with_numa_scoring(profile, _STRATEGIES[choice] if choice else None) for profile in profiles)
