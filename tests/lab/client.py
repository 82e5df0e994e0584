"""A small synchronous API client on plain JSON, which shares nothing with the product's."""

import http.client
import json
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode, urlsplit

from tests.lab import namespaces
from tests.lab.waiting import wait_for

PATCH_TYPES = {"merge": "merge-patch+json", "strategic": "strategic-merge-patch+json", "json": "json-patch+json"}


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class Client:
    """Objects are dictionaries. A `kind` is "Pod", or "Kind.group" where two groups share the name. Thread-safe."""

    def __init__(self, url, context=None, token=None):
        self.url, self._context = url, context
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._local = threading.local()
        self._kinds = {}

    def request(self, method, path, body=None, content_type="application/json", **query):
        """Any request. Returns JSON values, or text where the answer is not JSON."""
        connection = self._connection()
        target = f"{path}?{urlencode(query)}" if query else path
        payload = None if body is None else json.dumps(body).encode()
        try:
            connection.request(method, target, payload, self._headers | {"Content-Type": content_type})
            response = connection.getresponse()
            text = response.read().decode()
        except BaseException:
            connection.close()
            raise
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {text}")
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def _connection(self):
        kept = getattr(self._local, "connection", None)
        if kept and kept.sock:
            poll = select.poll()
            poll.register(kept.sock, select.POLLIN)
            if not poll.poll(0):
                return kept
            kept.close()  # Readable while idle: the server has closed it.
        address = urlsplit(self.url).netloc
        if self._context:
            connection = http.client.HTTPSConnection(address, context=self._context, timeout=120)
        else:
            connection = http.client.HTTPConnection(address, timeout=120)
        with namespaces.inside():
            connection.connect()
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._local.connection = connection
        return connection

    def metrics(self):
        """Prometheus samples by their text, such as `name{label="value"}`."""
        lines = self.request("GET", "/metrics").splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def _discover(self, version):
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        resources = self.request("GET", root)["resources"]
        return {each["kind"]: (root, each["name"], each["namespaced"]) for each in resources if "/" not in each["name"]}

    def _find(self, kind, version):
        name, _, group = kind.partition(".")
        if version:
            return self._discover(version).get(name)
        groups = [each for each in self.request("GET", "/apis")["groups"] if group in ("", each["name"])]
        versions = ["v1"] * (not group) + [each["groupVersion"] for found in groups for each in found["versions"]]
        return next(filter(None, (self._discover(each).get(name) for each in versions)), None)

    def path(self, kind, name=None, namespace="default", subresource=None, version=None):
        if (kind, version) not in self._kinds:
            # A new CRD takes a moment to be served.
            found = wait_for(lambda: self._find(kind, version), f"the kind {kind}", timeout=30, ignore=ApiError)
            self._kinds[kind, version] = found
        root, plural, namespaced = self._kinds[kind, version]
        scope = f"namespaces/{namespace}" if namespaced and namespace else None
        return "/".join(filter(None, [root, scope, plural, name, subresource]))

    def _path_of(self, body, name=None, subresource=None):
        namespace = body["metadata"].get("namespace", "default")
        return self.path(body["kind"], name, namespace, subresource, body["apiVersion"])

    def create(self, body):
        """Create any object, with its status if it has one."""
        created = wait_for(lambda: self._post(body), "admission to learn of a new PriorityClass")
        if body["kind"] == "CustomResourceDefinition":
            spec = body["spec"]
            served = next(each["name"] for each in spec["versions"] if each["served"])
            self.path(spec["names"]["kind"], version=f"{spec['group']}/{served}")
        elif body.get("status") and body["kind"] != "Node":  # A Node is created with its status.
            path = self._path_of(body, created["metadata"]["name"], "status")
            return self.request("PATCH", path, {"status": body["status"]}, "application/merge-patch+json")
        return created

    def _post(self, body):
        """None while the server's admission, which reads from a cache, lacks a PriorityClass that exists."""
        try:
            return self.request("POST", self._path_of(body), body)
        except ApiError as error:
            if "no PriorityClass with name" in str(error) and self.get(
                "PriorityClass", body["spec"]["priorityClassName"]
            ):
                return None
            raise

    def create_all(self, bodies, threads=8):
        """Create many objects at once, in no particular order."""
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(self.create, bodies))

    def get(self, kind, name, namespace="default"):
        """The object, or None."""
        try:
            return self.request("GET", self.path(kind, name, namespace))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, **query):
        """The objects of all namespaces by default, each with its `kind` and `apiVersion`."""
        found = self.request("GET", self.path(kind, namespace=namespace), **query)
        typed = {"apiVersion": found["apiVersion"], "kind": kind.partition(".")[0]}
        return [typed | item for item in found["items"]]

    def patch(self, kind, name, patch, namespace="default", *, subresource=None, type="merge"):
        path = self.path(kind, name, namespace, subresource)
        return self.request("PATCH", path, patch, f"application/{PATCH_TYPES[type]}")

    def delete(self, kind, name=None, namespace="default", *, grace=0):
        """Delete one object, or all of a kind. `grace=None` leaves a pod its own grace period."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        try:
            self.request("DELETE", self.path(kind, name, namespace), options)
        except ApiError as error:
            if error.status != 404:
                raise
