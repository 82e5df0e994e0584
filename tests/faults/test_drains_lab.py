"""`drain` against the real Eviction API, disruption controller and kube-scheduler, on seeded random clusters.

Each seed has a namespace and nodes of its own. The test plays `kubectl drain`, the kubelets and the ReplicaSet
controller: a replacement becomes ready if its predecessor was.
"""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubestow.manifests import from_objects
from kubestow.planner import Planner
from tests.lab import ApiError, ControlPlane, objects, size, wait_for
from tests.manifests.builders import make
from tests.objects import HOST, ZONE, apart

pytestmark = [pytest.mark.compare, pytest.mark.lab]

WEB = {"app": "web"}
CORDONED = {"unschedulable": True, "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]}
STATES = {
    "ready": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    "unready": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]},
    "pending": {"phase": "Pending"},
}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(controllers=["disruption"]) as plane:
        plane.scheduler()
        yield plane


class Drain:
    def __init__(self, api, seed):
        self.api, self.name, self.dice = api, f"drain-{seed}", random.Random(seed)
        self.nodes = [f"{self.name}-{index}" for index in range(self.dice.randint(2, 4))]
        self.spec = {"nodeSelector": {"drain": self.name}, "terminationGracePeriodSeconds": 0} | self._constraints()
        self.made = 0

    def _constraints(self):
        dice = self.dice
        spread = {
            "maxSkew": dice.choice([1, 1, 2]),
            "topologyKey": dice.choice([HOST, ZONE]),
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": WEB},
            "nodeTaintsPolicy": dice.choice(["Ignore", "Ignore", "Honor"]),
        }
        spreading = {"topologySpreadConstraints": [spread]}
        return dice.choice([{}, spreading, spreading, spreading, apart("web", dice.choice([HOST, ZONE]))])

    def _budget(self, name):
        dice = self.dice
        spec = {
            "selector": dice.choice([{"matchLabels": WEB}, {}]),
            dice.choice(["minAvailable", "maxUnavailable"]): dice.choice([0, 1, 1, 2, 3, "50%", "100%"]),
            "unhealthyPodEvictionPolicy": dice.choice([None, "IfHealthyBudget", "AlwaysAllow"]),
        }
        return make("PodDisruptionBudget", name, {"namespace": self.name}, spec=spec)

    def _pod(self, **spec):
        self.made += 1
        pod = objects.pod(f"web-{self.made}", {"cpu": 1}, labels=WEB, namespace=self.name, **self.spec, **spec)
        pod["metadata"]["ownerReferences"] = [self.owner]
        return pod

    def create(self):
        api, dice = self.api, self.dice
        api.create(make("Namespace", self.name))
        counts = [dice.randint(1, 3), *(dice.randint(0, 2) for _ in self.nodes[1:])]
        template = {"metadata": {"labels": WEB}, "spec": self._template_spec()}
        spec = {"replicas": sum(counts), "selector": {"matchLabels": WEB}, "template": template}
        self.replica_set = api.create(make("ReplicaSet", "web", {"namespace": self.name}, spec=spec))
        uid = self.replica_set["metadata"]["uid"]
        self.owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": uid, "controller": True}
        self.stored = [self.replica_set]
        for name, count in zip(self.nodes, counts, strict=True):
            room, labels = {"cpu": str(count + dice.choice([0, 1, 3, 3]) or 1)}, {ZONE: dice.choice("ab")}
            self.stored.append(api.create(objects.node(name, room, labels=labels | {"drain": self.name})))
            for state in dice.choices(list(STATES), [6, 2, 1], k=count):
                self.stored.append(api.create(self._pod(nodeName=name) | {"status": STATES[state]}))
        for index in range(dice.choice([0, 1, 1, 1, 1, 1, 2])):
            api.create(self._budget(f"budget-{index}"))

    def _template_spec(self):
        return objects.pod("web", {"cpu": 1}, **self.spec)["spec"]

    def budgets(self):
        """Once the disruption controller has seen all that has happened."""
        ready = sum(map(_is_ready, self.api.list("Pod", self.name)))

        def settled():
            found = self.api.list("PodDisruptionBudget", self.name)
            return all(_has_counted(each["status"], ready) for each in found) and [found]

        return wait_for(settled, f"the budgets of {self.name}", interval=0.25)[0]

    def predict(self):
        [found] = Planner(from_objects(self.stored + self.budgets())).drain(self.nodes[0]).result
        return found

    def carry_out(self):
        """The pods that stay, and the number of replacements that stay Pending."""
        api, waiting = self.api, []
        api.patch("Node", self.nodes[0], {"spec": CORDONED})
        left = [each for each in self.stored if each["spec"].get("nodeName") == self.nodes[0]]
        while gone := [each for each in left if self.evict(each)]:
            left = [each for each in left if each not in gone]
            waiting = [ready for ready in [*waiting, *map(_is_ready, gone)] if not self._replace(ready)]
            self.budgets()
        return left, len(waiting)

    def evict(self, pod):
        name = pod["metadata"]["name"]
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": self.name}}
        try:
            self.api.request("POST", self.api.path("Pod", name, self.name, "eviction"), body)
        except ApiError as error:
            assert error.status == 429 or "more than one PodDisruptionBudget" in str(error), error
            return False
        return True

    def _replace(self, ready):
        """A replacement that finds no node is deleted, and made anew after the next evictions."""
        api = self.api
        name = api.create(self._pod())["metadata"]["name"]

        def verdict():
            conditions = api.get("Pod", name, self.name)["status"].get("conditions", ())
            return next((each["status"] for each in conditions if each["type"] == "PodScheduled"), None)

        if wait_for(verdict, f"a verdict in {self.name}", interval=0.25) == "False":
            api.delete("Pod", name, self.name)
            return False
        api.patch("Pod", name, {"status": STATES["ready" if ready else "unready"]}, self.name, subresource="status")
        return True


def _is_ready(pod):
    return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))


def _has_counted(status, ready):
    # The controller reports failure while it has not yet heard of the pods' ReplicaSet.
    failed = any(each["reason"] == "SyncFailed" for each in status.get("conditions", ()))
    current = status.get("observedGeneration") and status["currentHealthy"] == ready
    return current and not failed and not status.get("disruptedPods")


def test_drains_end_as_predicted(plane):
    def compare(seed):
        drain = Drain(plane.api, seed)
        drain.create()
        predicted = drain.predict()
        left, waiting = drain.carry_out()
        real = "refused" if left and not waiting else "pending" if waiting else "drained"
        reasons = {"refused" if hold.reason == "NotEnoughPdb" else "pending" for hold in predicted.holds}
        if real not in (reasons or {"drained"}):
            return f"seed {seed}: {real}, but predicted {predicted.holds}"
        if any(move.waits_for_deletion for move in predicted.moves) and real == "pending":
            return "pending until the Node is deleted"
        return real

    seen = Counter()
    with ThreadPoolExecutor(16) as pool:
        for seed, outcome in enumerate(pool.map(compare, range(size(16, 320)))):
            print(seed, outcome, flush=True)
            seen[outcome] += 1
    print(*(f"{count:6} {outcome}" for outcome, count in seen.most_common()), sep="\n")
    assert set(seen) - {"pending"} == {"drained", "refused", "pending until the Node is deleted"}


def test_a_budget_whose_status_is_stale_allows_nothing(plane):
    plane.controller_manager.kill()  # so this test comes last
    api, spec = plane.api, {"selector": {"matchLabels": WEB}, "minAvailable": 0}
    drain = Drain(api, "stale")
    api.create_all([make("Namespace", drain.name), objects.node("a"), objects.node("b")])
    pod = objects.pod("web", labels=WEB, namespace=drain.name, nodeName="a") | {"status": STATES["ready"]}
    pod["metadata"]["annotations"] = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    pod = api.create(pod)
    api.create(make("PodDisruptionBudget", "web", {"namespace": drain.name}, spec=spec))
    for observed in (0, 1):
        status = {"observedGeneration": observed, "disruptionsAllowed": 1, "currentHealthy": 1, "expectedPods": 1}
        budget = api.patch("PodDisruptionBudget", "web", {"status": status}, drain.name, subresource="status")
        [found] = Planner(from_objects([*(api.get("Node", name) for name in "ab"), pod, budget])).drain("a").result
        assert drain.evict(pod) == (not found.holds) == bool(observed)
