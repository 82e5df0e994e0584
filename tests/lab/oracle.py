"""Asks a live kube-scheduler what it would do with a pod.

An extender notes what it is offered, and fails every bind and preemption, so the cluster stays as it was. Create the
cluster's objects first: a scheduler that starts afterwards has seen them all.
"""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.lab import objects
from tests.lab.programs import VERSION

HOLD = {"name": "kubestow.io/held"}
GATES = {"SchedulerAsyncPreemption": False} | (
    {} if VERSION.startswith("1.32.") else {"SchedulerPopFromBackoffQ": False}
)
"""For the ControlPlane: they keep a rejected pod from being tried again before it is deleted."""

_SCORE = re.compile(r'"Plugin scored node for pod".* pod="(.+?)" plugin="(.+?)" node="(.+?)" score=(-?\d+)')
_ENDED = re.compile(r'"(?:Updating pod condition[a-z ]*|Successfully bound pod to node)".* pod="(.+?)"')
_BINDING_VOLUMES = re.compile(r'"BindPodVolumes".* pod="(.+?)" node="(.+?)"')


@dataclass
class Answer:
    pod: dict
    """As the API server stored it."""
    feasible: list = field(default_factory=list)
    """Only the pod's nominated node, if that fits and the pod was scored."""
    message: str | None = None
    """With no feasible node: why, without what the post-filters add."""
    scores: dict = field(default_factory=dict)
    """Node -> plugin -> weighted score, given two or more feasible nodes."""
    chosen: str | None = None
    candidates: dict = field(default_factory=dict)
    """Node -> the UIDs of the victims that preemption would take there, most important first."""
    nominated: str | None = None
    """The pod's nominated node afterwards."""


def held(pod):
    """The pod behind a scheduling gate, which `ask` opens. For pods that must exist before the scheduler starts."""
    return pod | {"spec": pod["spec"] | {"schedulingGates": [*pod["spec"].get("schedulingGates", ()), HOLD]}}


class Oracle:
    """A kube-scheduler with these configuration fields. With `acting`, it really binds and preempts."""

    def __init__(self, cluster, configuration=None, *, acting=False):
        self._cluster, self._api, self._acting = cluster, cluster.api, acting
        self._configuration = configuration or {}
        self._answer, self._scoring, self._markers = None, True, 0

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Extender)
        self._server.verbs = {"/filter": self._filter, "/preempt": self._preempt, "/bind": self._bind}
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        extender = {
            "urlPrefix": f"http://127.0.0.1:{self._server.server_port}",
            "filterVerb": "filter",
            "preemptVerb": "preempt",
            "bindVerb": "" if self._acting else "bind",
            "nodeCacheCapable": True,
            "httpTimeout": "120s",
        }
        configuration = self._configuration | {
            "percentageOfNodesToScore": 100,
            "podInitialBackoffSeconds": 86400,
            "podMaxBackoffSeconds": 86400,
            "extenders": [extender, *self._configuration.get("extenders", ())],
        }
        logging = "--vmodule=schedule_one=10,eventhandlers=3,binder=4"
        self.scheduler = self._cluster.scheduler(configuration, flags=[logging])
        self._log, self._unread = self.scheduler.log.open(errors="replace"), ""
        return self

    def __exit__(self, *_):
        self.scheduler.kill()
        self._log.close()
        self._server.shutdown()
        self._server.server_close()

    def ask(self, pod):
        """Put a new pod, or a stored one that is `held`, to the scheduler. Unless it gets a node, it is then deleted.

        Reserving claims changes the cluster, so unless `acting`, pods with claims or volumes are not scored.
        """
        spec, meta = pod["spec"], pod["metadata"]
        name, namespace = meta["name"], meta.get("namespace", "default")
        claims = any("persistentVolumeClaim" in each or "ephemeral" in each for each in spec.get("volumes", ()))
        self._scoring = self._acting or not (claims or spec.get("resourceClaims"))
        self._key, self._unread = f"{namespace}/{name}", ""
        answer = self._answer = Answer(pod)
        if "uid" in meta:
            answer.pod = self._api.patch("Pod", name, {"spec": {"schedulingGates": None}}, namespace)
        else:
            answer.pod = self._api.create(pod)
        self.scheduler.wait_for(lambda: self._is_decided(name, namespace), f"a verdict on {name}", interval=0.005)
        self._answer = None
        for key, plugin, node, score in _SCORE.findall(self._logged()):
            if key == self._key:
                answer.scores.setdefault(node, {})[plugin] = int(score)
        if not (self._acting and answer.chosen):
            self._api.delete("Pod", name, namespace)
        return answer

    def nominate(self, pod, node):
        """Nominate a `held` pod. The scheduler takes note of such a pod's nomination only when it changes."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        return self._api.patch("Pod", name, {"status": {"nominatedNodeName": node}}, namespace, subresource="status")

    def catch_up(self):
        """Wait until the scheduler has seen every change to bound pods so far."""
        self._markers += 1
        name = f"oracle-marker-{self._markers}"
        self._api.create(objects.pod(name, nodeName="no-such-node"))
        seen = re.compile(f'"Add event for scheduled pod".* pod="default/{name}"')
        self.scheduler.wait_for(lambda: seen.search(self._logged()), name, interval=0.005)
        self._api.delete("Pod", name)

    def _logged(self):
        self._unread += self._log.read()
        return self._unread

    def _is_decided(self, name, namespace):
        # With no controller to provision its volumes, a pod holds its place without ever being bound.
        waiting = dict(_BINDING_VOLUMES.findall(self._logged()))
        if self._key not in waiting and self._key not in _ENDED.findall(self._unread):
            return False  # the log is much cheaper to poll than the API server
        answer, pod = self._answer, self._api.get("Pod", name, namespace)
        if node := pod["spec"].get("nodeName") or waiting.get(self._key):
            answer.chosen = node
            return True
        for condition in pod["status"].get("conditions", ()):
            if condition["type"] == "PodScheduled" and condition["reason"] != "SchedulingGated":
                answer.nominated = pod["status"].get("nominatedNodeName")
                if not answer.feasible:
                    answer.message = re.split(
                        r"(?<=\.) (?=preemption:|no new|still not|dealloc|not found$)", condition["message"]
                    )[0]
                return True
        return False

    def _answer_for(self, key):
        """A pod that is tried again just before it is deleted must not touch the next one's answer."""
        return self._answer if self._answer and key == self._key else None

    def _filter(self, request):
        if answer := self._answer_for(_key(request["Pod"])):
            answer.feasible = sorted(request["NodeNames"])
        return {"NodeNames": request["NodeNames"]} if answer and self._scoring else {"Error": "only asking"}

    def _preempt(self, request):
        candidates = request["NodeNameToMetaVictims"]
        if answer := self._answer_for(_key(request["Pod"])):
            answer.candidates = {node: [each["UID"] for each in found["Pods"]] for node, found in candidates.items()}
        return {"NodeNameToMetaVictims": candidates if answer and self._acting else {}}

    def _bind(self, request):
        if answer := self._answer_for(f"{request['PodNamespace']}/{request['PodName']}"):
            answer.chosen = request["Node"]
        return {"Error": "only asking"}


def _key(pod):
    return "{namespace}/{name}".format(**pod["metadata"])


class _Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(self.server.verbs[self.path](request)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
