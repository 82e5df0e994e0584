"""Runs the autoscaler in the lab as it is deployed: with the shipped CRD, and no rights but the shipped ones."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.agent.support import documents
from tests.autoscaler.cloud import CAPI_KINDS, MARK, TAINT, definition
from tests.lab import ApiError, Client, free_port, objects, wait_for

ACCOUNT, NAMESPACE = "kubestow-autoscaler", "kubestow"
CONTROLLERS = ["deployment", "replicaset", "disruption"]
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
HASTE = [
    "--scan-interval=300ms",
    "--provider-settle-time=3s",
    "--learn-after=500ms",
    "--scale-down-unneeded-time=500ms",
    "--scale-down-delay-after-add=0",
    "--scale-down-delay-after-failure=0",
    "--node-delete-delay-after-taint=0",
    "--unremovable-node-recheck-timeout=0",
    "--leader-elect=false",
]


def install(cluster):
    if not cluster.api.get("Namespace", NAMESPACE):
        cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    shipped = documents("crds/nodegroups*") + documents("crds/*node.k8s.io.yaml") + documents("autoscaler/rbac*")
    for each in [*shipped, *map(definition, CAPI_KINDS)]:
        cluster.api.create(each)
    cluster.autoscaler_token = cluster.token_for(ACCOUNT, NAMESPACE)
    return cluster


def opt_in(cloud, name, **spec):
    spec = {"providerGroup": cloud.id(name), "scaleUp": True} | spec
    cloud.api.create(
        {"apiVersion": "kubestow.io/v1alpha1", "kind": "NodeGroup", "metadata": {"name": name}, "spec": spec}
    )


def status_of(cloud, name):
    return cloud.api.get("NodeGroup", name).get("status", {})


def deployment(name, replicas, limits, **spec):
    pod = objects.pod(name, limits, labels={"app": name}, **spec)
    template = {"metadata": {"labels": {"app": name}}, "spec": pod["spec"]}
    body = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": body}


def delete_deployment(api, name):
    """As the garbage collector would, which is off because it would also collect the stand-in's Machines."""
    api.delete("Deployment", name)

    def gone():
        found = [(kind, each) for kind in ("ReplicaSet", "Pod") for each in api.list(kind, labelSelector=f"app={name}")]
        for kind, each in found:
            api.delete(kind, each["metadata"]["name"], grace=None)
        return not found

    wait_for(gone, interval=0.2)


def budget(name, **spec):
    spec = {"selector": {"matchLabels": {"app": name}}, **spec}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}


def running(api, app):
    """The nodes of the app's running pods."""
    pods = api.list("Pod", "default", labelSelector=f"app={app}", fieldSelector="status.phase=Running")
    return [pod["spec"]["nodeName"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def tainted(api):
    nodes = api.list("Node")
    return [n["metadata"]["name"] for n in nodes if any(each["key"] == TAINT for each in n["spec"].get("taints", []))]


def reasons(api):
    return {each["reason"] for each in api.list("Event") if each.get("reportingComponent") == ACCOUNT}


class Autoscaler:
    """The process, for use in `with`."""

    def __init__(self, cloud, *flags, kubeconfig=None, haste=HASTE):
        cluster, port = cloud.cluster, free_port()
        login = kubeconfig or cluster.write_kubeconfig({"token": cluster.autoscaler_token})
        own = [f"--listen=127.0.0.1:{port}", f"--namespace={NAMESPACE}", f"--kubeconfig={login}"]
        self.process = cluster.kubestow("autoscaler", *cloud.flags, *own, *haste, *flags)
        self.http = Client(f"http://127.0.0.1:{port}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        assert "traceback" not in self.process.output().lower()

    def wait_for(self, condition, what=None, **options):
        return self.process.wait_for(condition, what, ignore=(OSError, KeyError, ApiError), interval=0.1, **options)

    def status(self):
        return self.http.request("GET", "/status")

    def waits(self):
        return [(each["state"], each["message"]) for each in self.status()["pods"]]

    def let_pass(self, count=5):
        """Wait for some whole passes, to show that something does not happen."""

        def passes():
            return self.http.metrics()["kubestow_autoscaler_pass_duration_seconds_count"]

        first = self.wait_for(passes)
        self.wait_for(lambda: passes() > first + count, "passes")


class Tap:
    """Stands between the autoscaler and the API server, and names each write. `before` can reject a request."""

    def __init__(self, cluster):
        self.writes, self.before, self.after = [], lambda step, path: None, lambda step: None
        upstream, tap = cluster.client(cluster.autoscaler_token), self

        class Relay(BaseHTTPRequestHandler):
            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                step = _step(self.command, self.path, body)
                if code := tap.before(step, self.path):
                    return self.send_error(code)
                connection = upstream._connection()
                headers = upstream._headers | {"Content-Type": self.headers["Content-Type"]}
                connection.request(self.command, self.path, body, headers)
                answer = connection.getresponse()
                if step and answer.status < 300:
                    tap.writes.append(step)
                    tap.after(step)
                self.send_response(answer.status)
                self.end_headers()
                while (chunk := answer.read1()) and not tap.before(step, self.path):
                    self.wfile.write(chunk)
                return connection.close()

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", free_port()), Relay, bind_and_activate=False)
        self._server.request_queue_size, self._server.handle_error = 128, lambda *_: None
        self._server.server_bind()
        self._server.server_activate()
        self.kubeconfig = cluster.write_kubeconfig({})
        config = json.loads(self.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self._server.server_port}"}
        self.kubeconfig.write_text(json.dumps(config))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _step(method, path, body):
    if method == "GET":
        return None
    text = body.decode()
    if path.endswith("/status"):
        marks = {'"Accepted"': "record acceptance", '"deletions"': "record deletion", "unconfirmedSize": "record size"}
        return next((step for mark, step in marks.items() if mark in text), "status")
    if "/nodes/" in path:
        return "taint" if TAINT in text else "untaint"
    if "/machines/" in path:
        return "mark" if json.loads(text)["metadata"]["annotations"][MARK] else "unmark"
    return "event" if "/events" in path else path.rpartition("/")[2]


def clear(cluster):
    api = cluster.api
    for kind in ("Deployment", "PodDisruptionBudget", "NodeGroup", "Node", "NodeResourceTopology", "Event"):
        api.delete(kind)
    wait_for(lambda: api.delete("ReplicaSet") or api.delete("Pod") or not api.list("Pod"), ignore=ApiError)
