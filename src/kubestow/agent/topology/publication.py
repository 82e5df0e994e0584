"""Keeps one object of the API equal to what the agent wants it to be, unless another exporter is writing it."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import msgspec
from prometheus_client import Counter, Gauge

from kubestow.agent.topology.formats import JsonBody
from kubestow.agent.topology.model import Topology
from kubestow.api.node import Node
from kubestow.kube.client import Client
from kubestow.kube.errors import Conflict, KubeError
from kubestow.kube.informer import Informer
from kubestow.kube.resources import Resource

log = logging.getLogger(__name__)

WRITES = Counter("kubestow_agent_topology_writes", "Times that a changed topology was written.", ["resource"])
STANDING_BACK = Gauge("kubestow_agent_topology_standing_back", "1 while another exporter has the object.", ["resource"])
_LONGEST_LAG = 10.0
_LONGEST_TAKEOVER_AFTER = 86400.0


@dataclass(frozen=True)
class Format:
    resource: Resource
    render: Callable[[Topology, Node], JsonBody]
    zones: str = "zones"
    """Whoever writes this field is the object's exporter."""
    in_status: bool = False


def owned_by(node: Node) -> JsonBody:
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.metadata.uid}]}


class Publication:
    """Other exporters hold no lease, so one counts as alive until it has not written for `takeover_after` seconds.

    An exporter with nothing new to write looks dead. So that the two do not take turns for ever, each takeover
    doubles that time.
    """

    def __init__(
        self, client: Client, format: Format, name: str, takeover_after: float, wake: Callable[[], object]
    ) -> None:
        self._client, self._format, self._name, self._takeover_after = client, format, name, takeover_after
        self.informer: Informer[JsonBody] = Informer(
            client,
            format.resource,
            msgspec.json.decode,
            on_change=lambda *_: wake(),
            fields=f"metadata.name={name}",
            resume=True,
        )
        self._known: JsonBody | None = None
        """The object as it was last written or seen."""
        self._written: JsonBody | None = None
        self._rendered: tuple[Topology, Node, JsonBody] | None = None
        self._attempted: JsonBody | None = None
        self._superseded: deque[str] = deque(maxlen=8)
        """Versions that our writes replaced, and that the informer may show for a moment longer."""
        self._created_at = -math.inf
        self._overwritten_at = -math.inf
        self._writes = WRITES.labels(format.resource)
        self.standby_reason: str | None = None
        self.problem: str | None = f"{format.resource} has not been written yet"
        STANDING_BACK.labels(format.resource).set_function(lambda: bool(self.standby_reason))

    async def reconcile(self, topology: Topology, node: Node) -> bool:
        """Whether all is done. If not, call again soon."""
        resource = self._format.resource
        if self.informer.problem:
            self.problem = self.informer.problem
            return False
        stored = self.informer.items.get(self._name)
        if self._lags(stored):
            return False
        if not self._rendered or self._rendered[0] is not topology or self._rendered[1] is not node:
            self._rendered = topology, node, self._format.render(topology, node)
        body = self._rendered[2]
        wanted = self._content(body) | {"metadata": owned_by(node)}
        other, quiet = self._other_writer(stored, list(self._content(body)))
        if quiet < self._takeover_after:
            self.standby_reason, self.problem = f"on standby for {resource} {self._name}: {other} writes it", None
            return False
        if self.standby_reason and stored:
            self._takeover_after = min(2 * self._takeover_after, _LONGEST_TAKEOVER_AFTER)
        self.standby_reason = None
        if not stored or (wanted != self._written and not self._holds(stored, wanted)):
            self._attempted = wanted
            try:
                await self._write(stored, body | {"metadata": wanted["metadata"]})
            except Conflict:
                return False
            except KubeError as error:
                self._written = None  # it may have happened all the same
                self.problem = f"{resource} cannot be written: {error}"
                return False
        self._written, self.problem = wanted, None
        return True

    def _lags(self, stored: JsonBody | None) -> bool:
        if not stored:
            return time.monotonic() - self._created_at < _LONGEST_LAG
        self._created_at = -math.inf
        return _version(stored) in self._superseded

    def _content(self, body: JsonBody) -> JsonBody:
        if self._format.in_status:
            return dict(body.get("status") or {})
        return {key: value for key, value in body.items() if key not in ("apiVersion", "kind", "metadata")}

    def _holds(self, stored: JsonBody, wanted: JsonBody) -> bool:
        content, (owner,) = self._content(stored), wanted["metadata"]["ownerReferences"]
        same = all(content.get(key) == value for key, value in wanted.items() if key != "metadata")
        return same and owner in stored["metadata"].get("ownerReferences", ())

    def _other_writer(self, stored: JsonBody | None, fields: list[str]) -> tuple[str, float]:
        """Who else wrote our fields last, and how many seconds ago."""
        known, self._known = self._known, stored
        if not stored or (known and known["metadata"]["uid"] != stored["metadata"]["uid"]):
            self._overwritten_at, self._written = -math.inf, None
        elif known and any(self._content(known).get(key) != self._content(stored).get(key) for key in fields):
            self._written = None
            if not (self._attempted and self._holds(stored, self._attempted)):
                self._overwritten_at = time.time()
        writers = [
            (datetime.fromisoformat(entry["time"]).timestamp(), entry.get("manager", "another program"))
            for entry in (stored["metadata"].get("managedFields", ()) if stored else ())
            if entry.get("manager") != self._client.name and "time" in entry and self._owns_zones(entry)
        ]
        at, name = max(writers, default=(-math.inf, "another program"))
        return name, time.time() - max(at, self._overwritten_at)

    def _owns_zones(self, entry: JsonBody) -> bool:
        fields = entry.get("fieldsV1", {})
        return f"f:{self._format.zones}" in (fields.get("f:status", {}) if self._format.in_status else fields)

    async def _write(self, stored: JsonBody | None, body: JsonBody) -> None:
        """Forced, but only over the very version in which no other writer was found."""
        parts = [("", body)]
        if self._format.in_status:
            parts = [("status", {"metadata": {}, "status": body["status"]})]
            if not stored or not self._holds(stored, {"metadata": body["metadata"]}):
                parts.insert(0, ("", {"metadata": body["metadata"]}))
        for subresource, part in parts:
            version = _version(stored)
            guarded = part | {"metadata": part["metadata"] | ({"resourceVersion": version} if version else {})}
            stored = self._known = await self._client.apply(
                self._format.resource, self._name, guarded, subresource=subresource, force=bool(version)
            )
            if not version:
                self._created_at = time.monotonic()
            elif _version(stored) != version:
                self._superseded.append(version)
        self._writes.inc()
        log.debug("published the topology", extra={"resource": str(self._format.resource)})


def _version(stored: JsonBody | None) -> str | None:
    return stored["metadata"]["resourceVersion"] if stored else None
