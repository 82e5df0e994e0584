"""Requests and their bookings before the whole engine: NUMA, DRA and network topology."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow import Handle, ScalingOptions, from_objects
from kubestow.api.meta import Condition, ObjectMeta, convert
from kubestow.api.pod import PodTemplate
from kubestow.api.provisioning_request import ProvisioningRequest
from kubestow.autoscaler.engine_input import node_groups_of
from kubestow.autoscaler.provisioning import booking
from kubestow.autoscaler.provisioning.placeholders import OpenRequest, pod_sets_of
from kubestow.autoscaler.provisioning.review import review
from kubestow.engine.plan.plan import plan
from kubestow.engine.scaling.request import ScaleRequest
from tests.autoscaler.provisioning import CHECK, request
from tests.objects import NOW, node, pod, topology

RACK = "example.com/rack"
DRA = {"apiVersion": "resource.k8s.io/v1"}


def open_request(name, template, *counts, details=()):
    body = request(name, CHECK, {f"t{number}": count for number, count in enumerate(counts)})
    body["metadata"]["namespace"], body["status"] = "default", {"provisioningClassDetails": dict(details)}
    stored = convert(body, ProvisioningRequest)
    return OpenRequest(stored, pod_sets_of(stored, [template] * len(counts)))


def template_of(manifest):
    [admitted] = from_objects([manifest]).pending.values()
    return PodTemplate(admitted.metadata, admitted.spec)


def granted(objects, manifest, *counts):
    """Whether each of these requests is provisioned. The plan must then find room for all that is booked."""
    cluster, options = from_objects(objects), ScalingOptions(now=NOW)
    requests = [open_request(f"r{number}", template_of(manifest), count) for number, count in enumerate(counts)]
    reviewed = review(requests, node_groups_of(cluster, [], options), Handle(), timedelta(minutes=10))
    placements = plan(node_groups_of(cluster, [], options, pods=reviewed.pods), Handle(), ScaleRequest()).placements
    answers = [each.status for each in reviewed.verdicts.values()]
    assert sum(bool(each.node) for each in placements) == sum(n for n, yes in zip(counts, answers, strict=True) if yes)
    return answers


def test_room_is_judged_and_booked_by_numa_node():
    """By the totals, three would fit."""
    objects = [node("n", cpu=64, gpus=8), topology("n")]
    assert granted(objects, pod("p", 20, gpus=1), 3, 1, 1, 1) == [False, True, True, False]


def test_dra_devices_are_booked():
    devices = {"driver": "gpu.example.com", "nodeName": "n", "devices": [{"name": f"g{n}"} for n in range(4)]}
    devices["pool"] = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    claim = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    objects = [
        node("n"),
        DRA | {"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {}},
        DRA | {"kind": "ResourceSlice", "metadata": {"name": "n"}, "spec": devices},
        DRA | {"kind": "ResourceClaimTemplate", "metadata": {"name": "one"}, "spec": {"spec": claim}},
    ]
    manifest = pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    assert granted(objects, manifest, 5, 3, 2, 1) == [False, True, False, True]


@pytest.mark.parametrize("labels", [{}, {"scheduling.x-k8s.io/pod-group": "not-made-yet"}])
def test_a_required_domain_is_kept_to(labels):
    objects = [node(f"n{number}", labels={RACK: rack}) for number, rack in enumerate("aabb")]
    manifest = pod("p", 6)
    manifest["metadata"] |= {"labels": labels, "annotations": {"kueue.x-k8s.io/podset-required-topology": RACK}}
    assert granted(objects, manifest, 3, 2, 2, 1) == [False, True, True, False]


@pytest.mark.parametrize(("racks", "moved"), [("ab", None), ("abb", {"n1", "n2"})])
def test_a_booking_that_loses_a_node_moves_whole_to_another_domain_or_is_revoked(racks, moved):
    cluster = from_objects([node(f"n{number}", labels={RACK: rack}) for number, rack in enumerate(racks)])
    manifest = pod("p", 6)
    manifest["metadata"]["annotations"] = {"kueue.x-k8s.io/podset-required-topology": RACK}
    booked = open_request("r", template_of(manifest), 2, details={"podSet0Nodes": "n0=1,gone=1"})
    status = booked.stored.status.replace(conditions=(Condition("Provisioned", "True", last_transition_time=NOW),))
    booked.stored, options = booked.stored.replace(status=status), ScalingOptions(now=NOW)
    reviewed = review([booked], node_groups_of(cluster, [], options), Handle(), timedelta(minutes=10))
    placements = plan(node_groups_of(cluster, [], options, pods=reviewed.pods), Handle(), ScaleRequest()).placements
    assert [each.type for each in reviewed.verdicts.values()] == ([] if moved else ["CapacityRevoked"])
    assert {each.node for each in placements} == (moved or set())


_TEMPLATE = template_of(pod("p"))
_NODES = st.lists(st.sampled_from(["a", "b.example.com", "c"]), min_size=1, max_size=6)


@given(st.lists(_NODES, min_size=1, max_size=3), st.data())
def test_a_consumer_takes_the_place_of_one_booked_pod_on_its_node(by_set, data):
    counts, nodes = list(map(len, by_set)), [name for names in by_set for name in names]
    first = open_request("r", _TEMPLATE, *counts)
    details = booking.details_of(first, {each.key: name for each, name in zip(first.pods, nodes, strict=True)})
    booked = open_request("r", _TEMPLATE, *counts, details=details)
    used = data.draw(st.permutations(nodes))[: data.draw(st.integers(0, len(nodes)))]
    booked.consumers = [
        first.pods[0].replace(metadata=ObjectMeta(), spec=_TEMPLATE.spec.replace(node_name=n)) for n in used
    ]
    assert Counter(name for _, name in booking.unconsumed(booked)) == Counter(nodes) - Counter(used)


@given(st.text("an=,-19 ") | st.just(f"a={10**30}"))
def test_no_text_in_the_status_changes_how_many_pods_are_booked(text):
    assert len(booking.unconsumed(open_request("r", _TEMPLATE, 3, details={"podSet0Nodes": text}))) == 3
