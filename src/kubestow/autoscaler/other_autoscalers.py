"""Signs that another autoscaler is at work."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from kubestow.api.karpenter import POOL_LABEL
from kubestow.api.node import Node
from kubestow.api.pod_traits import AUTOSCALER
from kubestow.autoscaler.taints import our_taint
from kubestow.engine.scaling.groups.node_readiness import DELETION_CANDIDATE, TO_BE_DELETED
from kubestow.kube.client import Client
from kubestow.kube.errors import NotFound
from kubestow.kube.resources import LEASES, Resource

_CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
_STATUS, _LEASE = "cluster-autoscaler-status", "cluster-autoscaler"
_TAINTS = (TO_BE_DELETED, DELETION_CANDIDATE)
_RECENT, _RECENT_TAINT = timedelta(minutes=5), timedelta(minutes=30)
_GROUP_NAME = re.compile(r"""^[ -]*name: *["']?(.+?)["']? *$""", re.IGNORECASE | re.MULTILINE)
_GO_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:\.\d+)? ?(Z|[+-]\d\d:?\d\d)")


@dataclass(frozen=True)
class OtherAutoscalers:
    now: datetime
    sign: str = ""
    """What shows that Cluster Autoscaler is running."""
    groups: frozenset[str] = frozenset()
    """The groups that it says it has. With none, it may have any."""

    def at_work_on(self, group: str, members: Iterable[Node]) -> str:
        if self.sign and (group in self.groups or not self.groups):
            return f"another autoscaler is at work: {self.sign}"
        for node in members:
            if POOL_LABEL in node.labels:
                return f"another autoscaler is at work: node {node.name} has the label {POOL_LABEL}"
            for taint in node.spec.taints:
                if taint.key in _TAINTS and taint != our_taint(node) and not self._is_old(taint.value):
                    return f"another autoscaler is at work: node {node.name} has its taint {taint.key}"
        return ""

    def _is_old(self, seconds: str) -> bool:
        return seconds.isdecimal() and self.now.timestamp() - int(seconds) > _RECENT_TAINT.total_seconds()


async def find_other_autoscalers(client: Client, namespace: str, now: datetime) -> OtherAutoscalers:
    """Raises KubeError if it cannot look."""
    with suppress(NotFound):
        status = await client.get(_CONFIG_MAPS, _STATUS, namespace=namespace)
        meta = status["metadata"]
        times = [meta.get("annotations", {}).get(f"{AUTOSCALER}last-updated")]
        if _any_recent(times + [each.get("time") for each in meta.get("managedFields", [])], now):
            groups = frozenset(_GROUP_NAME.findall(status.get("data", {}).get("status", "")))
            return OtherAutoscalers(now, f"the ConfigMap {namespace}/{_STATUS} is being written", groups)
    with suppress(NotFound):
        spec = (await client.get(LEASES, _LEASE, namespace=namespace)).get("spec", {})
        if spec.get("holderIdentity") and _any_recent([spec.get("renewTime")], now):
            return OtherAutoscalers(now, f"the Lease {namespace}/{_LEASE} is being renewed")
    return OtherAutoscalers(now)


def _any_recent(times: Iterable[Any], now: datetime) -> bool:
    for match in filter(None, (_GO_TIME.match(each or "") for each in times)):
        with suppress(ValueError):
            if now - datetime.fromisoformat("{}T{}{}".format(*match.groups())) < _RECENT:
                return True
    return False
