"""The extender, called by the real kube-scheduler and by hand."""

import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from kubestow.scheduler.extender.server import MAX_BYTES
from tests.lab import Client, objects, wait_for
from tests.lab.pki import Authority
from tests.scheduler.support import Pool, node_of, start_extender, wait_until_bound, wait_until_told

POD = objects.pod("p")


@pytest.fixture(scope="module")
def role(shared_cluster):
    """It demands client certificates, and kube-scheduler has the configuration that it printed."""
    authority = shared_cluster.authority
    serving, calling = authority.issue("extender"), authority.issue("kube-scheduler")
    files = {"tls-cert-file": serving.certificate, "tls-key-file": serving.key, "client-ca-file": authority.certificate}
    role = start_extender(shared_cluster, *(f"--{flag}={file}" for flag, file in files.items()))
    files = {"caFile": authority.certificate, "certFile": calling.certificate, "keyFile": calling.key}
    role.configuration["extenders"][0]["tlsConfig"] = {key: str(file) for key, file in files.items()}
    shared_cluster.scheduler(role.configuration)
    role.context = authority.context(calling)
    role.ask = lambda verb, body: Client(role.url, role.context).request("POST", f"/{verb}", body)
    return role


@pytest.fixture
def pool(shared_cluster, role, request):
    yield Pool(shared_cluster, f"t{request.function.__code__.co_firstlineno}", "default-scheduler")
    wait_for(lambda: role.metric("assumed_pods") == 0, "no reservation", timeout=30)


def by_hand(pool, suffix, cpus):
    return pool.api.get("Pod", pool.pod(suffix, cpus, schedulerName="nobody"))


def binding(pod, node):
    meta = pod["metadata"]
    return {"PodName": meta["name"], "PodNamespace": meta["namespace"], "PodUID": meta["uid"], "Node": node}


def test_a_rejected_pod_is_woken_when_the_topology_changes(pool, role):
    node = pool.node("a", [3, 3])
    name = pool.pod("p", 4)
    wait_until_told(pool.cluster, name, "1 node(s) would reject the pod with TopologyAffinityError")
    pool.report(node, [3, 4], {})
    assert wait_until_bound(pool.cluster, name) == node  # by itself, kube-scheduler would wait five minutes


def test_preemption_gets_the_further_victim_that_the_kubelet_needs(pool, role):
    node, held = pool.fragmented()
    probe = by_hand(pool, "probe", 5)
    wait_for(
        lambda: (
            role.metric("unreported_pods") < 4
            and node in role.ask("filter", {"Pod": probe, "NodeNames": [node]})["FailedNodes"]
        )
    )
    name = pool.pod("urgent", 5, **pool.priority(1000))
    # By totals the two small pods would do, which leaves 3 CPUs in each zone.
    victims = wait_for(lambda: len(leaving := pool.leaving()) == 3 and leaving, timeout=45)
    assert victims == {f"{pool.name}-{each}" for each in ("small0", "small1", "big0")}
    for each in victims:
        pool.api.delete("Pod", each)
    pool.report(node, [8, 3], {each: zone for each, zone in held.items() if each not in victims})
    assert wait_until_bound(pool.cluster, name) == node


def test_binds_that_all_passed_the_filter_are_checked_again(pool, role):
    node = pool.node("a", [8, 8])
    pods = [by_hand(pool, n, 5) for n in range(6)]
    for pod in pods:
        wait_for(lambda pod=pod: role.ask("filter", {"Pod": pod, "NodeNames": [node]})["NodeNames"] == [node])
    with ThreadPoolExecutor(12) as threads:
        errors = [each["Error"] for each in threads.map(lambda pod: role.ask("bind", binding(pod, node)), pods * 2)]
    assert sum(bool(node_of(pool.cluster, pod["metadata"]["name"])) for pod in pods) == 2
    assert sum("TopologyAffinityError" in each for each in errors) == 8


def test_a_bind_names_one_very_pod_and_a_known_node(pool, role):
    node, pod = pool.node("a", [8, 8]), by_hand(pool, "p", 1)
    requests = [binding(pod, node) | {"PodUID": "an-earlier-one"}, binding(pod, "nowhere")]
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda each: role.ask("bind", each), requests))
    assert ["no such pod" in replies[0]["Error"], "no node nowhere" in replies[1]["Error"]] == [True, True]
    assert node_of(pool.cluster, pod["metadata"]["name"]) is None


def test_whole_nodes_are_answered_in_kind_and_scored(pool, role):
    names = [pool.node("fits", [8, 8]), pool.node("split", [3, 3])]
    nodes = [pool.api.get("Node", name) for name in names] + [objects.node("unheard-of")]
    request = {"Pod": by_hand(pool, "p", 4), "Nodes": {"items": nodes}, "NodeNames": None}

    def answered():
        return "Affinity" in (reply := role.ask("filter", request))["FailedNodes"].get(names[1], "") and reply

    reply = wait_for(answered)
    assert (reply["Nodes"]["items"], set(reply["FailedNodes"])) == (nodes[:1], {names[1], "unheard-of"})
    assert [each["Score"] for each in role.ask("prioritize", request)] == [10, 0, 0]


def status_of(role, verb, body, method="POST", **headers):
    connection = http.client.HTTPSConnection(urlsplit(role.url).netloc, context=role.context, timeout=60)
    connection.request(method, f"/{verb}", body, headers)
    return connection.getresponse().status


def with_cpu(amount):
    return objects.pod("p", containers=[{"name": "c", "resources": {"requests": {"cpu": amount}}}])


@pytest.mark.parametrize("verb", ["filter", "prioritize", "preempt", "bind"])
def test_malformed_requests_get_a_400(role, verb):
    pods = [None, 7, {}, {"metadata": []}, with_cpu("lots"), with_cpu("-1"), with_cpu("1e400"), with_cpu([])]
    wrong = [{"Pod": pod, "NodeNames": ["a"]} for pod in pods]
    wrong += [{"Pod": POD, "NodeNames": [1], "NodeNameToMetaVictims": {"a": {"Pods": [{}]}}}, {}, [], None]
    wrong += [
        {"Pod": POD, "Nodes": {"items": [3]}, "NodeNameToVictims": []},
        dict.fromkeys(binding({"metadata": dict.fromkeys(("name", "namespace", "uid"))}, ""), ""),
    ]
    bodies = [b"", b"{", b"\xff\xfe", b'{"Pod": {"metadata": {"name": "\xff"}}, "NodeNames": []}']
    bodies += [b'{"Pod": ' + b"[" * 100_000, *(json.dumps(each).encode() for each in wrong)]
    assert [status_of(role, verb, body) for body in bodies] == [400] * len(bodies)


def test_oversized_and_stray_requests_get_a_4xx_and_harm_nothing(pool, role):
    good = json.dumps({"Pod": POD, "NodeNames": []})
    assert status_of(role, "filter", b"", **{"Content-Length": str(MAX_BYTES + 1)}) == 413
    assert status_of(role, "filter", iter([b" " * (1 << 20)] * (MAX_BYTES >> 20) + [b" "])) == 413
    assert status_of(role, "filter", b"not gzip", **{"Content-Encoding": "gzip"}) == 400
    assert status_of(role, "filter", good, Origin="https://example.com") == 403
    assert (status_of(role, "filter", None, "GET"), status_of(role, "evict", good)) == (405, 404)
    pool.node("a", [8, 8])
    wait_until_bound(pool.cluster, pool.pod("p", 2))


def test_a_caller_without_a_certificate_from_the_authority_is_turned_away(shared_cluster, role, tmp_path):
    authority = shared_cluster.authority
    for context in (authority.context(), authority.context(Authority(tmp_path).issue("kube-scheduler"))):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            Client(role.url, context).request("POST", "/filter", {"Pod": POD, "NodeNames": []})
