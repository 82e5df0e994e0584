"""Puts a scenario's pods to kube-scheduler and to the engine, and notes where they differ."""

import json
import re
from collections import Counter

import numpy as np

from kubestow.api.meta import convert
from kubestow.api.pod import Pod
from kubestow.engine.plugins.preemption import displaced, nominations
from kubestow.engine.scheduling.explain import explain
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placer
from kubestow.engine.snapshot import Snapshot
from kubestow.manifests import from_objects
from kubestow.manifests.scheduler_config import load_scheduler_config
from tests.compare.scenario import Scenario
from tests.lab.oracle import Oracle

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


class Judge:
    """With `acting`, kube-scheduler binds and preempts, and the engine follows it on one snapshot."""

    def __init__(self, cluster, *, acting):
        self._cluster, self._api, self._acting = cluster, cluster.api, acting
        self.minor = cluster.minor
        self.seen = Counter()
        """How often each feature had a say in an answer that was compared."""
        self.disagreements = []

    def run(self, seed, probes):
        scenario = Scenario(seed, probes, self._acting)
        scenario.install(self._api)
        file = self._cluster.scratch("profiles.json")
        file.write_text(json.dumps(HEADER | scenario.configuration))
        self._handle = Handle(load_scheduler_config(file))
        dice, self._parted = scenario.dice, False
        with Oracle(self._cluster, scenario.configuration, acting=self._acting) as self._oracle:
            for rival in scenario.rivals:
                self._oracle.nominate(rival, dice.choice(scenario.nodes))
            self._oracle.catch_up()
            with self._handle.using(
                Snapshot(from_objects(scenario.dump(self._api), kubernetes_version=self._cluster.version))
            ):
                for probe in scenario.probes:
                    self._subject = f"seed {seed}, {probe['metadata']['name']}"
                    if dice.chance(0.1):
                        self._oracle.nominate(probe, dice.choice(scenario.nodes))
                    self._compare(probe, self._oracle.ask(probe))
                    if self._parted:
                        return  # the two clusters are no longer the same

    def _expect(self, what, ours, theirs):
        if ours != theirs:
            self._parted = self._acting
            self.disagreements.append(f"{self._subject}: {what}: ours {ours}, kube-scheduler's {theirs}")

    def _compare(self, probe, answer):
        handle, snapshot = self._handle, self._handle.snapshot
        gated, pod = (snapshot.pod_info(convert(each, Pod)) for each in (probe, answer.pod))
        self._expect("gated", bool(handle.framework(gated).pre_enqueue(gated)), "nodeName" not in probe["spec"])
        ours, nominated = explain(handle, pod), pod.pod.status.nominated_node_name
        self._count(pod, ours, answer)
        if answer.chosen and nominated in ours.feasible:
            self.seen["went to its nominated node"] += 1
            self._expect("feasible", [ours.best], answer.feasible)
        else:
            self._expect("feasible", ours.feasible, answer.feasible)
        self._expect("message", ours.message, answer.message)
        if answer.chosen and len(answer.feasible) > 1 and ours.feasible == answer.feasible:
            self._compare_scores(ours, answer)
        if answer.message and ours.message:
            self._compare_preemption(pod, ours, answer)
        if self._acting and answer.chosen in ours.feasible:
            self.seen["bound"] += 1
            there = np.arange(snapshot.size) == snapshot.rows[answer.chosen]
            self._expect("bound to", Placer(handle).place(pod, there).node, answer.chosen)

    def _compare_scores(self, ours, answer):
        for node, scores in ours.scores.items():
            self._expect(f"scores of {node}", scores, answer.scores.get(node, {}))
        totals = {node: sum(scores.values()) for node, scores in ours.scores.items()}
        self._expect("the best total", totals[ours.best], totals[answer.chosen])
        for plugin in answer.scores.get(answer.chosen, ()):
            self.seen[f"ranked by {plugin}"] += len({each[plugin] for each in answer.scores.values()}) > 1

    def _compare_preemption(self, pod, ours, answer):
        handle, snapshot = self._handle, self._handle.snapshot
        names = {each.pod.metadata.uid: each.key for node in snapshot.nodes for each in node.pods}
        theirs = {node: [names[uid] for uid in uids] for node, uids in answer.candidates.items()}
        nominated = pod.pod.status.nominated_node_name
        if nominated and not theirs and ours.nominated_node == nominated == answer.nominated:
            self.seen["waited for its victims"] += 1
            self._expect("victims still to evict", [each.key for each in ours.victims if not each.terminating], [])
            return
        found = list(nominations(handle.filter(pod))) if ours.nominated_node else []
        victims = {each.node: [victim.key for victim in each.victims] for each in found}
        self._expect("victims", victims, theirs)
        self.seen["preempted"] += bool(theirs)
        self.seen["preempted with a choice of nodes"] += len(theirs) > 1
        self.seen["preempted several"] += any(len(victims) > 1 for victims in theirs.values())
        self.seen["preempted against a budget"] += any(each.budget_violations for each in found)
        self.seen["would not preempt"] += pod.spec.preemption_policy == "Never"
        self.seen["preempted a terminating pod"] += any(v.pod.terminating for each in found for v in each.victims)
        if nominated and not theirs:
            self.seen["kept its nomination" if answer.nominated else "lost its nomination"] += 1
            with snapshot.trial():
                snapshot.journal.put(snapshot.nominated, pod.key, pod)
                Placer(handle).place(pod)
                self._expect(
                    f"still nominated after {ours.message!r}", pod.key in snapshot.nominated, bool(answer.nominated)
                )
        if self._acting and theirs:
            self._expect("nominated node", ours.nominated_node, answer.nominated)
            self._follow_preemption(theirs[answer.nominated], displaced(pod, answer.nominated, snapshot))

    def _follow_preemption(self, victims, losers):
        snapshot = self._handle.snapshot
        for key, rival in list(snapshot.nominated.items()):
            kept = "nominatedNodeName" in self._api.get("Pod", rival.pod.name, rival.namespace)["status"]
            self._expect(f"{key} still nominated", rival not in losers, kept)
            if not kept:
                self.seen["displaced a nominated pod"] += 1
                del snapshot.nominated[key]
        for key in victims:
            victim = snapshot.remove_pod(key)
            self._api.delete("Pod", victim.pod.name, victim.namespace)
        self._oracle.catch_up()

    def _count(self, pod, ours, answer):
        seen, spec, snapshot = self.seen, pod.spec, self._handle.snapshot
        seen["pods"] += 1
        reasons = {reason for each in ours.rejected.values() for reason in each}
        seen.update({re.sub(r'"[^"]*"', "X", reason) for reason in reasons})
        terms = spec.affinity.pod_affinity.required + spec.affinity.pod_anti_affinity.required
        scored = [each for node in answer.scores for each in snapshot.node(node).pods]
        spread = len({each.get("PodTopologySpread") for each in answer.scores.values()}) > 1
        features = {
            "scored with overhead": scored and spec.overhead,
            "scored with pod-level resources": scored and spec.resources,
            "scored beside a resize": any(each.pod.status.container_statuses for each in scored),
            "scored beside a terminating pod": any(each.pod.terminating for each in scored),
            "scored by a custom profile": scored and spec.scheduler_name != "default-scheduler",
            "spread by default": spread and not spec.topology_spread_constraints,
            "had a namespace selector": any(each.namespace_selector for each in terms),
            "had an ephemeral volume": any(each.ephemeral for each in spec.volumes),
            "met a nominated pod": any(each.priority >= pod.priority for each in snapshot.nominated.values()),
        }
        seen.update(name for name, present in features.items() if present)
