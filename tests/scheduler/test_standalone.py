"""The standalone scheduler, against a real API server and its volume and claim controllers."""

import pytest

from tests.lab import objects, wait_for
from tests.scheduler.support import NAME, Pool, node_of, start_scheduler, wait_until_bound, wait_until_told

DRA = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"


@pytest.fixture(scope="module")
def role(shared_cluster):
    return start_scheduler(shared_cluster)


@pytest.fixture
def pool(shared_cluster, role, request):
    yield Pool(shared_cluster, f"t{request.function.__code__.co_firstlineno}", NAME)
    wait_for(lambda: role.metric("assumed_pods") + role.metric("promised_objects") == 0, "no reservation", timeout=30)
    assert '"error"' not in "".join(line.split('"caller"')[0] for line in role.output().splitlines())


def make(pool, version, kind, name, **fields):
    return pool.api.create({"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields)


def events(pool, name):
    return {each["reason"] for each in pool.api.list("Event", fieldSelector=f"involvedObject.name={name}")}


def test_a_pod_is_told_why_it_waits_and_is_bound_when_a_node_appears(pool):
    pool.node("small", cpus=1)
    theirs = pool.pod("theirs", schedulerName="default-scheduler")
    gated = pool.pod("gated", schedulingGates=[{"name": "example.com/wait"}])
    name = pool.pod("p", 2)
    assert wait_until_told(pool.cluster, name, "1 Insufficient cpu")["reason"] == "Unschedulable"
    big = pool.node("big")
    assert wait_until_bound(pool.cluster, name) == big
    wait_for(lambda: events(pool, name) == {"FailedScheduling", "Scheduled"})
    assert (node_of(pool.cluster, theirs), node_of(pool.cluster, gated)) == (None, None)
    pool.api.patch("Pod", gated, {"spec": {"schedulingGates": None}})
    wait_until_bound(pool.cluster, gated)


def test_a_pod_waits_for_the_one_that_it_wants_to_be_near(pool):
    pool.node("a")
    pool.node("b")
    near = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": pool.name}}}
    name = pool.pod("fan", affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}})
    wait_until_told(pool.cluster, name, "didn't match pod affinity rules")
    star = pool.pod("star", labels={"app": pool.name})
    assert wait_until_bound(pool.cluster, name) == node_of(pool.cluster, star)


def test_preemption_takes_the_victim_whose_zone_the_pod_needs(pool):
    node, held = pool.fragmented()
    name = pool.pod("urgent", 5, **pool.priority(1000))
    victim = f"{pool.name}-big0"  # the two small pods would free more CPUs, but in two zones
    wait_for(lambda: pool.leaving() and pool.api.get("Pod", name)["status"].get("nominatedNodeName") == node)
    conditions = pool.api.get("Pod", victim)["status"]["conditions"]
    assert [each["reason"] for each in conditions] == ["PreemptionByScheduler"]
    rival = pool.pod("rival", 5)
    pool.api.delete("Pod", victim)
    del held[victim]
    pool.report(node, [5, 0], held)
    assert wait_until_bound(pool.cluster, name) == node
    assert (pool.leaving(), node_of(pool.cluster, rival)) == (set(), None)
    wait_for(lambda: events(pool, victim) == {"Preempted"})


def test_after_a_rejection_the_node_gets_no_such_pod_until_its_report_is_new(pool, role):
    node = pool.node("a", [8, 8])
    wait_until_bound(pool.cluster, first := pool.pod("first", 6))
    failed = {"status": {"phase": "Failed", "reason": "TopologyAffinityError"}}
    pool.api.patch("Pod", first, failed, subresource="status")
    wait_for(lambda: role.metric("kubelet_refusals_total", "TopologyAffinityError", '"us"') == 1)
    holds, second = role.metric("attempts_total", "held"), pool.pod("second", 6)
    wait_until_bound(pool.cluster, pool.pod("unpinned"))
    wait_for(lambda: role.metric("attempts_total", "held") > holds)
    assert node_of(pool.cluster, second) is None
    pool.report(node, [4, 8], {})
    wait_until_bound(pool.cluster, second)


def test_a_bind_that_the_server_rejects_gives_its_room_back(pool):
    pool.node("a", cpus=4)
    admission = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": "!request.name.endsWith('-banned')", "message": "not this one"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    make(pool, admission, "ValidatingAdmissionPolicy", "ban", spec=spec)
    make(
        pool,
        admission,
        "ValidatingAdmissionPolicyBinding",
        "ban",
        spec={"policyName": "ban", "validationActions": ["Deny"]},
    )
    binding = {"metadata": {"name": "x-banned"}, "target": {"name": "x"}}

    def banned():
        with pytest.raises(Exception, match=r"^4") as error:
            pool.api.request("POST", pool.api.path("Pod", "x-banned", subresource="binding"), binding)
        return "not this one" in str(error.value)

    wait_for(banned)
    name = pool.pod("banned", 3)
    assert wait_until_told(pool.cluster, name, "not this one")["reason"] == "SchedulerError"
    wait_until_bound(pool.cluster, pool.pod("next", 3))
    pool.api.delete("Pod", name)


def volume_class(pool, provisioner):
    waiting = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    make(pool, "storage.k8s.io/v1", "StorageClass", pool.name, **waiting)


def volume(pool, node, **spec):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    spec |= {"storageClassName": pool.name, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
    spec |= {"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    make(pool, "v1", "PersistentVolume", node, spec=spec)


def pod_with_volume(pool, suffix):
    name, wanted = f"{pool.name}-{suffix}", {"resources": {"requests": {"storage": "1Gi"}}}
    make(
        pool,
        "v1",
        "PersistentVolumeClaim",
        name,
        spec=wanted | {"storageClassName": pool.name, "accessModes": ["ReadWriteOnce"]},
    )
    return pool.pod(suffix, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])


def test_each_claim_gets_a_volume_of_its_own_on_its_pods_node(pool):
    volume_class(pool, "kubernetes.io/no-provisioner")
    nodes = [pool.node(suffix) for suffix in "abc"]
    names = [pod_with_volume(pool, suffix) for suffix in "xy"]
    wait_until_told(pool.cluster, names[1], "didn't find available persistent volumes")
    for node in nodes[1:]:
        volume(pool, node)
    placed = [wait_until_bound(pool.cluster, name) for name in names]
    claims = [pool.api.get("PersistentVolumeClaim", name) for name in names]
    assert sorted(placed) == nodes[1:]
    assert [claim["spec"]["volumeName"] for claim in claims] == placed


def test_a_pod_is_bound_once_its_volume_is_provisioned_and_tried_again_if_that_fails(pool):
    volume_class(pool, "disk.example.com")
    node, selected = pool.node("a"), "volume.kubernetes.io/selected-node"
    name = pod_with_volume(pool, "p")

    def asked():
        claim = pool.api.get("PersistentVolumeClaim", name)
        return claim if claim["metadata"].get("annotations", {}).get(selected) == node else None

    wait_for(asked)
    pool.api.patch("PersistentVolumeClaim", name, {"metadata": {"annotations": {selected: None}}})
    claim = wait_for(asked, "a second request")
    assert node_of(pool.cluster, name) is None
    volume(pool, node, claimRef={key: claim["metadata"][key] for key in ("name", "namespace", "uid")})
    assert wait_until_bound(pool.cluster, name) == node


def devices(pool, node, count):
    spec = {"driver": DRIVER, "nodeName": node, "pool": {"name": node, "generation": 1, "resourceSliceCount": 1}}
    make(pool, DRA, "ResourceSlice", node, spec=spec | {"devices": [{"name": f"gpu-{n}"} for n in range(count)]})


def setting(value):
    return {"opaque": {"driver": DRIVER, "parameters": {"mode": value}}}


def wish(pool):
    make(pool, DRA, "DeviceClass", pool.name, spec={"config": [setting("class")]})
    request = {"name": "gpu", "exactly": {"deviceClassName": pool.name}}
    return {"devices": {"requests": [request], "config": [setting("claim")]}}


@pytest.mark.modern
def test_no_device_is_allocated_twice_and_a_freed_one_is_used_again(pool):
    make(pool, DRA, "ResourceClaimTemplate", pool.name, spec={"spec": wish(pool)})
    names = [pool.pod(n, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": pool.name}]) for n in range(5)]
    for suffix in "ab":
        devices(pool, pool.node(suffix), 2)

    def bound():
        found = {name: node for name in names if (node := node_of(pool.cluster, name))}
        return len(found) >= 4 and found

    placed = wait_for(bound, timeout=45)
    (left,) = set(names) - placed.keys()
    wait_until_told(pool.cluster, left, "2 cannot allocate all claims")
    claims = [
        each
        for each in pool.api.list("ResourceClaim")
        if each["metadata"]["name"].startswith(pool.name) and each["status"]
    ]
    given = {claim["status"]["reservedFor"][0]["name"]: claim["status"]["allocation"]["devices"] for claim in claims}
    assert {name: each["results"][0]["pool"] for name, each in given.items()} == placed
    assert len({(each["results"][0]["pool"], each["results"][0]["device"]) for each in given.values()}) == 4
    config = [
        setting("class") | {"source": "FromClass", "requests": ["gpu"]},
        setting("claim") | {"source": "FromClaim"},
    ]
    assert all(each["config"] == config for each in given.values())
    assert all(claim["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"] for claim in claims)
    name, node = placed.popitem()
    pool.api.delete("Pod", name)
    assert wait_until_bound(pool.cluster, left) == node


@pytest.mark.modern
def test_pods_that_share_a_claim_share_its_device(pool):
    for suffix in "ab":
        devices(pool, pool.node(suffix), 1)
    names = [pool.pod(n, resourceClaims=[{"name": "gpu", "resourceClaimName": pool.name}]) for n in range(4)]
    make(pool, DRA, "ResourceClaim", pool.name, spec=wish(pool))
    assert len({wait_until_bound(pool.cluster, name) for name in names}) == 1
    assert sorted(each["name"] for each in pool.api.get("ResourceClaim", pool.name)["status"]["reservedFor"]) == names


@pytest.mark.modern
def test_a_claim_that_a_killed_scheduler_left_on_a_full_node_is_allocated_anew(pool):
    full, free = pool.node("full", cpus=1), pool.node("free")
    devices(pool, full, 1)
    devices(pool, free, 1)
    gate = [{"name": "example.com/wait"}]
    name = pool.pod("p", 2, resourceClaims=[{"name": "gpu", "resourceClaimName": pool.name}], schedulingGates=gate)
    only = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [full]}]}]}
    results = [{"request": "gpu", "driver": DRIVER, "pool": full, "device": "gpu-0"}]
    consumer = {"resource": "pods", "name": name, "uid": pool.api.get("Pod", name)["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": results}, "nodeSelector": only}, "reservedFor": [consumer]}
    make(pool, DRA, "ResourceClaim", pool.name, spec=wish(pool), status=status)
    wait_until_bound(pool.cluster, pool.pod("later"))
    pool.api.patch("Pod", name, {"spec": {"schedulingGates": None}})
    assert wait_until_bound(pool.cluster, name) == free


def test_a_pod_that_cannot_be_read_stops_no_other(pool):
    pool.node("a")
    pool.api.create(objects.pod(f"{pool.name}-vast", {"memory": "7Ei"}, schedulerName=NAME))
    wait_until_bound(pool.cluster, pool.pod("p"))
