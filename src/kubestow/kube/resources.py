"""Where each kind of object lives in the API."""

from typing import NamedTuple
from urllib.parse import quote


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str

    def __str__(self) -> str:
        """As kubectl and RBAC name it: `pods`, `leases.coordination.k8s.io`."""
        group = self.api_version.rpartition("/")[0]
        return f"{self.plural}.{group}" if group else self.plural

    def path(self, name: str | None = None, namespace: str = "", subresource: str = "") -> str:
        """Without a namespace: a cluster-scoped object, or the objects of all namespaces."""
        if name in ("", ".", "..") or namespace in (".", ".."):
            # Such a path would name the whole collection, or the namespace.
            raise ValueError(f"{name!r} in namespace {namespace!r} cannot name one of {self}")
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"namespaces/{quote(namespace, safe='')}" if namespace else ""
        parts = [root, self.api_version, scope, self.plural, quote(name or "", safe=""), subresource]
        return "/".join(filter(None, parts))


EVENTS = Resource("v1", "Event", "events")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
TOPOLOGIES = Resource("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies")
