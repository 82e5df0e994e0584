"""How `kubestow plan` grows with its input: python -m benchmarks.growth"""

import random
from itertools import chain

from benchmarks import workload
from benchmarks.plan import Result, kubestow

NODES, MOST_PODS = 5000, 150_000


def running_pod(index: int) -> dict:
    """A Deployment's pod as the API server returns it, about 6 KB."""
    app, since, token = f"app-{index % 1500}", "2026-01-01T00:00:00Z", f"kube-api-access-{index:05x}"
    resources = {"requests": {"cpu": "250m", "memory": f"{256 + index % 1500}Mi"}, "limits": {"memory": "2Gi"}}
    image, address = f"registry.example/{app}:1.0", f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}"
    settings = [f"SETTING_{number}" for number in range(12)]
    conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
    mounts = [{"name": token, "readOnly": True, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]

    def managed(manager: str, key: str, names: list[str]) -> dict:
        fields = {
            f'k:{{"{key}":"{name}"}}': {".": {}, "f:name": {}, "f:value": {}, "f:lastProbeTime": {}} for name in names
        }
        return {
            "manager": manager,
            "operation": "Update",
            "apiVersion": "v1",
            "time": since,
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        }

    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": f"{app}-5d9c",
        "uid": f"{index % 1500:036}",
        "controller": True,
    }
    metadata = {
        "name": f"{app}-5d9c-{index:x}",
        "generateName": f"{app}-5d9c-",
        "namespace": f"team-{index % 50}",
        "uid": f"{index:036}",
        "resourceVersion": str(index),
        "creationTimestamp": since,
        "labels": {"app": app, "pod-template-hash": "5d9c"},
        "annotations": {"prometheus.io/scrape": "true", "checksum/config": f"{index % 1500:064}"},
        "ownerReferences": [owner],
        "managedFields": [
            managed("kube-controller-manager", "name", [*settings, "main", "http", "a", "b"]),
            managed("kubelet", "type", conditions),
        ],
    }
    container = {
        "name": "main",
        "image": image,
        "resources": resources,
        "volumeMounts": mounts,
        "imagePullPolicy": "IfNotPresent",
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "terminationMessagePath": "/dev/termination-log",
        "env": [{"name": name, "value": f"{app}.{name.lower()}.example"} for name in settings],
    }
    tolerations = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt"}},
    ]
    spec = {
        "containers": [container],
        "nodeName": f"node-{index % NODES}",
        "priority": 0,
        "tolerations": tolerations,
        "volumes": [{"name": token, "projected": {"sources": sources}}],
        "restartPolicy": "Always",
        "serviceAccountName": "default",
    }
    state = {
        "name": "main",
        "ready": True,
        "restartCount": 0,
        "image": image,
        "imageID": f"{image}@sha256:{index % 1500:064}",
        "containerID": f"containerd://{index:064}",
        "state": {"running": {"startedAt": since}},
        "volumeMounts": mounts,
        "resources": resources,
        "allocatedResources": resources["requests"],
    }
    status = {
        "phase": "Running",
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": since,
        "qosClass": "Burstable",
        "containerStatuses": [state],
        "conditions": [
            {"type": each, "status": "True", "lastProbeTime": None, "lastTransitionTime": since} for each in conditions
        ],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def run(title: str, *parts) -> Result:
    result = kubestow(chain(*parts))
    figures = f"{result.placed:,} pods placed, {result.seconds:.2f} s, {result.peak_bytes >> 20} MiB"
    print(f"{title}: {result.input_bytes / 1e6:,.0f} MB, {figures}", flush=True)
    return result


def main() -> None:
    def generated(kind: str, pods: int):
        return workload.objects(kind, NODES, pods, random.Random(0))

    mixed, numa = (run(f"{kind}, 10,000 pods", generated(kind, 10_000)) for kind in ("mixed", "numa"))
    print(f"  numa takes {numa.seconds / mixed.seconds:.2f} times as long as mixed")
    some, most = (run(f"mixed, {pods:,} pods", generated("mixed", pods)) for pods in (MOST_PODS // 10, MOST_PODS))
    print(f"  ten times the pods take {most.seconds / some.seconds:.1f} times as long")
    run("150,000 running pods and 1,000 pending", generated("mixed", 1000), map(running_pod, range(MOST_PODS)))


if __name__ == "__main__":
    main()
