"""A scheduler: the frameworks of a configuration's profiles, and the snapshot that they look at."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from kubestow.api.errors import InputError
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.pod import DEFAULT_SCHEDULER, OWN_SCHEDULER, Pod
from kubestow.api.pod_traits import equivalence_key
from kubestow.api.scheduler_config import (
    STRATEGIES,
    PluginEntry,
    PluginSet,
    Profile,
    SchedulerConfig,
    repeated,
)
from kubestow.api.versions import Version, features_of
from kubestow.engine import plugins as built_in
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import Plugin
from kubestow.engine.framework.profiles import build_framework
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.fargate import FARGATE_SCHEDULER, Fargate
from kubestow.engine.scheduling.profile_edits import with_first_say, with_kubelet, with_numa_scoring
from kubestow.engine.snapshot import Lister, PodInfo, Snapshot

# A pod that names its node meets no scheduler, only these checks of the kubelet's.
_KUBELET_CHECKS = (
    "NodeName",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "NodeResourcesFit",
    "NodeDeclaredFeatures",
    "KubeletAdmission",
)
_KUBELET_ONLY = Profile(
    plugins={"multiPoint": PluginSet(tuple(map(PluginEntry, _KUBELET_CHECKS)), (PluginEntry("*"),))}
)


class Handle:
    """`plugins` are the caller's own; they run in every profile that does not disable them.

    Without `choose_devices`, a strategy expects DRA devices to be taken in kube-scheduler's order.
    The rules are those of the Kubernetes version of the snapshot in use.
    """

    def __init__(
        self,
        config: SchedulerConfig | None = None,
        *,
        gates: Mapping[str, bool] | None = None,
        plugins: Sequence[Plugin] = (),
        strategy: str = "default",
        choose_devices: bool = True,
        cached: bool = True,
    ) -> None:
        if strategy not in STRATEGIES:
            raise InputError(f"there is no strategy {strategy}; choose {' or '.join(STRATEGIES)}")
        self.strategy = strategy
        self.config = config or SchedulerConfig()
        self.feature_gates = dict(gates or {})
        self.plugins = tuple(plugins)
        self.lister = Lister()
        self.warnings = [
            f"feature gate {name} is not modelled" for name in self.feature_gates if name not in features_of(None)
        ]
        self.warnings += [f"the extender at {each.url_prefix} is not asked" for each in self.config.extenders]
        self._cached = cached
        self._choose_devices = choose_devices
        self._configure(None)

    def set_version(self, version: Version | None) -> None:
        if version != self.version:
            self._configure(version)

    def _configure(self, version: Version | None) -> None:
        self.version = version
        self.gates = {**features_of(version), **self.feature_gates}
        self._standalone: Framework | None = None
        self._fargate: Framework | None = None
        self._packing = self._pack() if self.strategy == "pack" else ()
        self._check_plugin_names()
        self.frameworks: dict[str, Framework] = {}
        for profile in self.config.effective_profiles():
            if profile.scheduler_name in self.frameworks:
                raise InputError(f"there are two profiles named {profile.scheduler_name}")
            self.frameworks[profile.scheduler_name] = self._scheduling(with_kubelet(profile))
        self._fallback = self.frameworks.get(DEFAULT_SCHEDULER) or self._scheduling(Profile())
        self._kubelet_only = self._build(_KUBELET_ONLY, ())
        self._enabled = [plugin for each in self.frameworks.values() for plugin in each.plugins]

    @property
    def snapshot(self) -> Snapshot:
        return self.lister.snapshot

    @cached_property
    def kinds(self) -> list[Kind[Object]]:
        """The further kinds that the enabled plugins read."""
        return list(dict.fromkeys(kind for plugin in self._enabled for kind in plugin.reads_kinds))

    @cached_property
    def annotations(self) -> list[str]:
        """The annotations that the enabled plugins read."""
        return list(dict.fromkeys(key for plugin in self._enabled for key in plugin.reads_annotations))

    def equivalence_key(self, pod: Pod) -> bytes:
        """Equal for pods that every node judges alike."""
        return equivalence_key(pod, self.annotations)

    def assigns_numa_nodes(self, pod: PodInfo) -> bool:
        return any(plugin.assigns_numa_nodes(pod) for plugin in self._enabled)

    @contextlib.contextmanager
    def using(self, snapshot: Snapshot) -> Iterator[None]:
        before, self.lister.delegate = self.lister.delegate, snapshot
        self.set_version(snapshot.cluster.version)
        try:
            yield
        finally:
            self.lister.delegate = before
            if before:
                self.set_version(before.cluster.version)

    @contextlib.contextmanager
    def simulating(self, snapshot: Snapshot) -> Iterator[None]:
        """Use a snapshot that is thrown away afterwards, and leave stateful plugins as they were."""
        with self.using(snapshot):
            try:
                yield
            finally:
                snapshot.reservations.unreserve_all()

    def with_plugins(self, *plugins: Plugin) -> "Handle":
        handle = Handle(
            self.config,
            gates=self.feature_gates,
            plugins=self.plugins + plugins,
            strategy=self.strategy,
            choose_devices=self._choose_devices,
            cached=self._cached,
        )
        handle.set_version(self.version)
        return handle

    def framework(self, pod: PodInfo) -> Framework:
        if pod.spec.node_name:
            return self._kubelet_only
        if framework := self.frameworks.get(pod.spec.scheduler_name):
            return framework
        if pod.spec.scheduler_name == OWN_SCHEDULER:
            self._standalone = self._standalone or self._standalone_framework()
            return self._standalone
        if pod.spec.scheduler_name == FARGATE_SCHEDULER:
            self.snapshot.warn("Fargate makes a node for each of these pods, so they are not judged", pod.key)
            self._fargate = self._fargate or self._build(Profile(), (Fargate(),))
            return self._fargate
        self.snapshot.warn("no profile is known for these schedulers, so the default is used", pod.spec.scheduler_name)
        return self._fallback

    def filter(self, pod: PodInfo) -> FilterResult:
        return self.framework(pod).filter(pod, self.snapshot)

    def _standalone_framework(self) -> Framework:
        """What `kubestow scheduler` runs when it has this configuration, and no profile of its own in it."""
        profiles = {each.scheduler_name: each for each in self.config.effective_profiles()}
        return self._scheduling(with_kubelet(with_numa_scoring(profiles.get(DEFAULT_SCHEDULER, Profile()))))

    def _check_plugin_names(self) -> None:
        names = [plugin.name for plugin in self.plugins]
        if twice := repeated(names):
            raise InputError(f"there are two plugins named {twice}")
        taken = {plugin.name for plugins in (built_in.DEFAULT, built_in.OPTIONAL, self._packing) for plugin in plugins}
        for name in filter(taken.__contains__, names):
            self._warn(f"plugin {name} replaces the built-in plugin of that name, whose rules no longer apply")

    def _pack(self) -> tuple[Plugin, ...]:
        from kubestow.engine.plugins.pack import Pack

        pack = Pack(self.gates, choose_devices=self._choose_devices, cached=self._cached)
        return pack, pack.devices

    def _scheduling(self, profile: Profile) -> Framework:
        if self._packing:
            profile = with_first_say(profile, self._packing[0].name, self.plugins)
        return self._build(profile, (*self._packing, *self.plugins))

    def _build(self, profile: Profile, own: Sequence[Plugin]) -> Framework:
        return build_framework(
            profile,
            defaults=built_in.DEFAULT,
            optional=built_in.OPTIONAL,
            own=own,
            gates=self.gates,
            warn=self._warn,
            cached=self._cached,
        )

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
