"""Short ways to write the objects that lab tests need most."""


def node(name, room=None, *, labels=None):
    """A ready Node without a kubelet, which is enough for scheduling."""
    room = {"cpu": "8", "memory": "32Gi", "pods": "110"} | (room or {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def container(limits=None, *, name="main", **fields):
    """Requests equal `limits`, so with CPU and memory the container is Guaranteed."""
    resources = {"limits": {resource: str(amount) for resource, amount in (limits or {}).items()}}
    return {"name": name, "image": "app:1", "resources": resources, **fields}


def pod(name, limits=None, *, labels=None, namespace="default", **spec):
    """A pod of one container, unless `spec` gives `containers`."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"containers": [container(limits)], "automountServiceAccountToken": False, **spec},
    }
