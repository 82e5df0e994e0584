"""The KubeSchedulerConfiguration that switches the extender on."""

from typing import Any


def configuration(url: str, *, decisive: bool = False) -> dict[str, Any]:
    """If `decisive`, one point of the extender's outweighs all of the default profile's scores."""
    extender: dict[str, Any] = {
        "urlPrefix": url,
        **{f"{verb}Verb": verb for verb in ("filter", "prioritize", "preempt", "bind")},
        "weight": 200 if decisive else 2,
        "nodeCacheCapable": True,
        "httpTimeout": "30s",
        # Were it ignorable, kube-scheduler would bind the very pods that it has just refused to.
        "ignorable": False,
    }
    if url.startswith("https:"):
        files = {"caFile": "ca.crt", "certFile": "tls.crt", "keyFile": "tls.key"}
        extender |= {"enableHTTPS": True, "tlsConfig": {key: f"/etc/kubestow/{name}" for key, name in files.items()}}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        # It samples nodes before it asks, and gives up if the sample has none that fits.
        "percentageOfNodesToScore": 100,
        "extenders": [extender],
    }
