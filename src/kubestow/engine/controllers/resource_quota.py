"""ResourceQuota, as the API server applies it when a pod is created: pkg/quota/v1/evaluator/core/pods.go."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from kubestow.api.cluster import Cluster
from kubestow.api.pod import Pod, PodSpec
from kubestow.api.quantity import Quantity
from kubestow.api.quota import ResourceQuota, ScopeRequirement
from kubestow.api.resources import (
    CPU,
    MEMORY,
    PODS,
    STORAGE,
    Amounts,
    added,
    amount_of,
    amounts,
    format_amount,
    is_extended,
    is_huge_pages,
    peak_limits,
    pod_requests,
)
from kubestow.api.text import counted
from kubestow.engine.controllers.device_quota import DeviceUsage, counts_devices
from kubestow.engine.snapshot import Snapshot

_COMPUTE = (CPU, MEMORY, STORAGE)


def is_stored(pod: Pod) -> bool:
    """Whether the API server has accepted the pod already."""
    return bool(pod.metadata.uid or pod.metadata.creation_timestamp)


class _Account:
    def __init__(self, quota: ResourceQuota) -> None:
        self.quota = quota
        self.hard = {name: _amount(name, quota.spec.hard) for name in quota.spec.hard if _counts_pods(name)}
        self.used = Counter[str]()
        self._scopes = (*map(ScopeRequirement, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)

    def covers(self, spec: PodSpec) -> bool:
        return all(_in_scope(spec, scope) for scope in self._scopes)

    def text(self, names: list[str], values: Amounts) -> str:
        return ",".join(f"{name}={format_amount(_resource(name), values[name])}" for name in names)


class Quotas:
    """What each quota has left. Only the namespaces that are asked about are counted."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._devices = DeviceUsage(cluster)
        self._quotas: defaultdict[str, list[ResourceQuota]] = defaultdict(list)
        self._pods: defaultdict[str, list[Pod]] = defaultdict(list)
        self._accounts: dict[str, list[_Account]] = {}
        for _, quota in sorted(cluster.quotas.items()):
            self._quotas[quota.namespace].append(quota)
        waiting = (pod for each in cluster.rollouts for pod in each.old if not pod.spec.node_name)
        stored = chain(cluster.bound.values(), filter(is_stored, cluster.pending.values()), waiting)
        for pod in stored if cluster.quotas else ():
            self._pods[pod.metadata.namespace].append(pod)

    def admit(self, pod: Pod) -> str | None:
        """Charge a new pod, or return the API server's rejection."""
        if not (rejection := self.rejection(pod)):
            self._add_usage(pod, 1)
        return rejection

    def release(self, pod: Pod) -> None:
        self._add_usage(pod, -1)

    def rejection(self, pod: Pod) -> str | None:
        covering = list(self._charges(pod))
        for account, _ in covering:
            if unspecified := _unspecified(pod.spec, account.hard):
                return f"failed quota: {account.quota.name}: must specify {unspecified}"
        for account, charge in covering:
            if over := sorted(name for name in charge if account.used[name] + charge[name] > account.hard[name]):
                requested, used, limited = (account.text(over, each) for each in (charge, account.used, account.hard))
                return f"exceeded quota: {account.quota.name}, requested: {requested}, used: {used}, limited: {limited}"
        return None

    def copies(self, pod: Pod) -> int | None:
        """How many more may be created of a pod that is not rejected; None without a limit."""
        charges = self._charges(pod)
        remaining = ((each.hard[name] - each.used[name]) // n for each, charge in charges for name, n in charge.items())
        return min(remaining, default=None)

    def unchecked(self) -> Iterator[tuple[str, list[str]]]:
        """The quotas that were asked about, by key, with their limits on things other than pods."""
        for account in chain.from_iterable(self._accounts.values()):
            if others := sorted(account.quota.spec.hard.keys() - account.hard.keys()):
                yield account.quota.key, others

    def _add_usage(self, pod: Pod, sign: int) -> None:
        for account, charge in self._charges(pod):
            account.used.update({name: sign * amount for name, amount in charge.items()})

    def _charges(self, pod: Pod) -> Iterator[tuple[_Account, Amounts]]:
        if accounts := [each for each in self._accounts_of(pod.namespace) if each.covers(pod.spec)]:
            usage = self._usage(pod)
            yield from ((each, {name: usage[name] for name in each.hard if usage.get(name)}) for each in accounts)

    def _accounts_of(self, namespace: str) -> list[_Account]:
        """A status may lag behind the pods, and a dump may lack pods, so the larger of the two counts."""
        if namespace not in self._accounts:
            accounts = self._accounts[namespace] = list(map(_Account, self._quotas[namespace]))
            replaced = [pod for pod in self._cluster.replaced if pod.namespace == namespace]
            pods = self._pods[namespace] if accounts else []
            for pod in chain(filter(is_stored, pods), replaced):
                self._add_usage(pod, 1)
            for account in accounts:
                reported = account.quota.status.used
                account.used |= Counter({name: _amount(name, reported) for name in account.hard if name in reported})
            for pod in replaced:
                self._add_usage(pod, -1)
            for pod in pods:
                if not is_stored(pod):
                    self._add_usage(pod, 1)
        return self._accounts[namespace]

    def _usage(self, pod: Pod) -> Amounts:
        usage = {PODS: 1, "count/pods": 1}
        for name, amount in pod_requests(pod, features=self._cluster.features).items():
            usage[f"requests.{name}"] = amount
            if not is_extended(name):
                usage[name] = amount
        usage |= {f"limits.{name}": amount for name, amount in _limits(pod.spec).items()}
        return added(usage, self._devices.of(pod))


def warn_of_quotas(snapshot: Snapshot, pods: list[Pod], copies: int = 1) -> None:
    """For the questions that are about nodes alone: say so where a quota would not let the pods be created."""
    quotas = Quotas(snapshot.cluster)
    for pod in pods:
        if rejection := quotas.rejection(pod):
            snapshot.warn(f"the API server would reject these pods ({rejection})", pod.key)
        elif (most := quotas.copies(pod)) is not None and most < copies:
            snapshot.warn(f"the namespace's quota allows only {counted(most, 'more pod')} like", pod.key)


def _resource(name: str) -> str:
    return name.removeprefix("requests.").removeprefix("limits.")


def _amount(name: str, table: dict[str, Quantity]) -> int:
    return amount_of(_resource(name), table[name])


def _counts_pods(name: str) -> bool:
    resource = _resource(name)
    if name in (PODS, "count/pods") or counts_devices(name) or resource in _COMPUTE:
        return True
    return not name.startswith("limits.") and (is_huge_pages(resource) or (resource != name and is_extended(resource)))


def _limits(spec: PodSpec) -> Amounts:
    limits = peak_limits(spec)
    limits = limits | amounts(spec.resources.limits) if spec.resources else limits
    return added(limits, {name: amount for name, amount in amounts(spec.overhead).items() if limits.get(name)})


def _unspecified(spec: PodSpec, limited: Iterable[str]) -> str:
    """A quota on CPU or memory obliges each container to say how much it wants."""
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return ""
    faults = []
    for name in sorted(name for name in limited if _resource(name) in (CPU, MEMORY)):
        silent = [
            each.name
            for each in spec.containers + spec.init_containers
            if _resource(name) not in (each.resources.limits if name.startswith("limits.") else each.resources.requests)
        ]
        if silent:
            faults.append(f"{name} for: {','.join(sorted(silent))}")
    return "; ".join(faults)


def _in_scope(spec: PodSpec, scope: ScopeRequirement) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is None) == scope.scope_name.startswith("Not")
        case "BestEffort" | "NotBestEffort":
            given = [spec.resources, *(each.resources for each in spec.containers + spec.init_containers)]
            tables = [table for each in given if each for table in (each.requests, each.limits)]
            return any(table.get(CPU) or table.get(MEMORY) for table in tables) == scope.scope_name.startswith("Not")
        case "PriorityClass":
            name = spec.priority_class_name
            listed = bool(name) and (name in scope.values or scope.operator in ("Exists", "DoesNotExist"))
            return listed == (scope.operator in ("In", "Exists"))
        case "CrossNamespacePodAffinity":
            both = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
            terms = [t for each in both for t in (*each.required, *(p.pod_affinity_term for p in each.preferred))]
            return any(term.namespaces or term.namespace_selector is not None for term in terms)
    return False
