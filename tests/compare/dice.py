"""Seeded choices, and the shapes that all generators share."""

import random

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
ZONES = ["a", "b", "c"]
GPU, DONGLE = "nvidia.com/gpu", "example.com/dongle"
NODE_LABELS = {ZONE: ZONES, "rack": ["r1", "r2", "r3", ""], "generation": ["1", "2", "10"]}


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def some(self, options, least=1, most=2):
        return self.sample(list(options), min(self.randint(least, most), len(options)))

    def several(self, make, least=1, most=2):
        return [make() for _ in range(self.randint(least, most))]

    def maybe(self, probability, **fields):
        """Each of the fields, with this probability."""
        return {name: value for name, value in fields.items() if self.chance(probability)}

    def node_term(self):
        def requirement():
            key = self.choice(list(NODE_LABELS))
            operator = self.pick("In", "In", "NotIn", "Exists", "DoesNotExist", *["Gt", "Lt"] * (key == "generation"))
            count = {"In": 2, "NotIn": 1, "Gt": 1, "Lt": 1}.get(operator, 0)
            return {"key": key, "operator": operator, "values": self.sample(NODE_LABELS[key], count)}

        return {"matchExpressions": self.several(requirement)}

    def node_affinity(self):
        preferred = self.several(lambda: {"weight": self.randint(1, 100), "preference": self.node_term()})
        return self.maybe(
            0.6,
            requiredDuringSchedulingIgnoredDuringExecution={"nodeSelectorTerms": self.several(self.node_term)},
            preferredDuringSchedulingIgnoredDuringExecution=preferred,
        )

    def spread_constraints(self):
        """Without selectors."""
        constraints = []
        for key in self.some([HOSTNAME, ZONE, "rack"]):
            action = self.pick("DoNotSchedule", "ScheduleAnyway")
            constraints.append(
                {"maxSkew": self.pick(1, 1, 2), "topologyKey": key, "whenUnsatisfiable": action}
                | self.maybe(0.2, nodeAffinityPolicy="Ignore", nodeTaintsPolicy="Honor")
                | self.maybe(0.2 * (action == "DoNotSchedule"), minDomains=self.randint(2, 5))
            )
        return constraints


def thing(version, kind, name, namespace=None, *, meta=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **(meta or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
