"""NodePorts: two pods cannot listen on the same host port.

Upstream: pkg/scheduler/framework/plugins/nodeports.
"""

from collections import defaultdict
from collections.abc import Iterator

from kubestow.engine.arrays import Mask, Rows
from kubestow.engine.framework.interface import BuiltIn, Filter, Status
from kubestow.engine.framework.types import ReplicaCheck
from kubestow.engine.snapshot import PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.pod_index import PodCounts, with_victims
from kubestow.engine.snapshot.pod_resources import ANY_ADDRESS, HostPort


class NodePorts(BuiltIn):
    name = "NodePorts"
    reads = ("resources.host_ports", "resources.app_host_ports")

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        ports = _ports_of(pod, snapshot)
        return _FreePorts(ports, snapshot.tracker(_Listeners)) if ports else None


def _ports_of(pod: PodInfo, snapshot: Snapshot) -> tuple[HostPort, ...]:
    resources = pod.resources
    return resources.host_ports if snapshot.cluster.features["sidecars_hold_host_ports"] else resources.app_host_ports


class _Listeners(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._by_port: defaultdict[tuple[str, int], defaultdict[str, PodCounts]] = defaultdict(
            lambda: defaultdict(lambda: PodCounts(snapshot.size))
        )

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        for protocol, port, address in pod.resources.host_ports and _ports_of(pod, self.snapshot):
            self._by_port[protocol, port][address].add(row, sign, pod.priority)

    def in_the_way_of(self, wanted: HostPort) -> Iterator[PodCounts]:
        for address, counts in self._by_port[wanted.protocol, wanted.port].items():
            if address == wanted.address or ANY_ADDRESS in (address, wanted.address):
                yield counts


class _FreePorts(Filter):
    def __init__(self, ports: tuple[HostPort, ...], listeners: _Listeners) -> None:
        self._ports = ports
        self._listeners = listeners

    def statuses(self, rows: Rows) -> Iterator[Status]:
        for port in self._ports:
            for counts in self._listeners.in_the_way_of(port):
                yield Status("node(s) didn't have free ports for the requested pod ports", counts.counts[rows] > 0)

    def replica_check(self) -> ReplicaCheck:
        return lambda row, replicas: False

    def swayed_by_victims(self, priority: int) -> Mask:
        read = (counts for port in self._ports for counts in self._listeners.in_the_way_of(port))
        return with_victims(read, priority, self._listeners.snapshot.size)

    def detail(self, row: int) -> str:
        return f"host port {self._taken(row)} is in use"

    def remedy(self, row: int) -> str:
        return f"use another host port than {self._taken(row)}"

    def _taken(self, row: int) -> str:
        taken = [p for p in self._ports if any(counts.counts[row] for counts in self._listeners.in_the_way_of(p))]
        return ", ".join(f"{each.port}/{each.protocol}" for each in taken or self._ports)
