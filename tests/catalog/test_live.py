"""Karpenter's objects from a real API server, and from its snapshot."""

import json

from tests.catalog.builders import POOL, TYPE, B, node_class, node_pool, order, require, said
from tests.catalog.test_karpenter import NODE_CONFIG
from tests.lab import objects
from tests.planning.test_live import run


def definition(group, kind, plural):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions},
    }


def test_a_cluster_and_its_snapshot_give_the_same_order(cluster):
    claim = {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": "cpu-x7k2p", "labels": {POOL: "cpu"}},
        "spec": {"resources": {"requests": {"cpu": "1"}}},
    }
    for each in (
        definition("karpenter.sh", "NodePool", "nodepools"),
        definition("karpenter.sh", "NodeClaim", "nodeclaims"),
        definition("karpenter.k8s.aws", "EC2NodeClass", "ec2nodeclasses"),
        node_class([B], userData=NODE_CONFIG),
        node_pool("gpu", require(TYPE, "g6.48xlarge", "g5.48xlarge"), limits={"nvidia.com/gpu": 8}),
        node_pool("cpu", require(TYPE, "m5.large")),
        claim,
        objects.pod("web", {"cpu": 1}, nodeSelector={POOL: "cpu"}),
        objects.pod("train-0", {"nvidia.com/gpu": 6}),
        objects.pod("train-1", {"nvidia.com/gpu": 6}),
    ):
        cluster.api.create(each)
    saved = cluster.scratch("cluster.json")
    assert run(cluster, "snapshot", saved).exit_code == 0
    live, stored = (json.loads(run(cluster, "plan", *path, "-ojson").stdout) for path in ([], [saved]))
    assert live == stored and "TOKEN" not in saved.read_text()
    assert order(live) == [("g5.48xlarge", B, "on-demand", 1, 16.288)]
    assert {each["node"] for each in live["pods"]} == {"cpu-x7k2p", "gpu-new-1", None}
    assert "would launch g6.48xlarge" in said(live) and "of the NodePool gpu" in said(live)
