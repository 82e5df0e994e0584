"""The pods that kubelets have rejected, as text and as JSON."""

from datetime import UTC
from typing import Any

from kubestow.api.pod import Pod
from kubestow.api.resources import format_amount
from kubestow.api.text import counted
from kubestow.engine.scheduling.rejected_pod import KubeletRejection, ResourceNumbers, rejection_time
from kubestow.report import phrases
from kubestow.report.table import TextPage


def show_rejected_pods(page: TextPage, pods: list[Pod], *, wide: bool) -> None:
    if not pods:
        return
    page.heading(f"Kubelets have rejected {counted(len(pods), 'pod')}", "red")
    rows = [
        [pod.key, pod.spec.node_name, pod.status.reason, _time(pod) or "", pod.status.message if wide else ""]
        for pod in pods[: phrases.most_rows(wide)]
    ]
    page.table(["POD", "NODE", "REASON", "TIME", "MESSAGE"], rows, indent=2)
    phrases.note_cut(page, len(pods), "pod", wide, indent=2)
    page.line(f"For the numbers, add --pod {pods[0].key}", indent=2)


def show_rejection(page: TextPage, rejection: KubeletRejection) -> None:
    pod, node = rejection.pod, rejection.pod.spec.node_name
    when = f" at {time}" if (time := _time(pod)) else ""
    page.heading(f"{pod.key} was rejected by the kubelet of {node}{when}: {pod.status.reason}", "red")
    page.line(pod.status.message, indent=2)
    if rejection.numbers:
        policy = f" (policy {rejection.policy}, scope {rejection.scope})" if rejection.policy else ""
        page.line(f"{node} now{policy}:", indent=2)
        rows = [
            [each.name, "node" if each.numa_id is None else f"NUMA node {each.numa_id}", *_quantities(each).values()]
            for each in sorted(rejection.numbers, key=lambda each: each.name)
        ]
        page.table(["RESOURCE", "ON", "REQUESTED", "ALLOCATABLE", "FREE"], rows, indent=4)
    if rejection.detail:
        page.line(f"It would be rejected again: {rejection.detail}", indent=2)
        phrases.list_advice(page, [f"on {node}: {', or '.join(rejection.advice)}"] if rejection.advice else [])
    for each in rejection.unknown:
        page.line(f"{each}.", indent=2, colour="yellow")


def rejected_pod_document(pod: Pod) -> dict[str, Any]:
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "node": pod.spec.node_name,
        "reason": pod.status.reason,
        "message": pod.status.message,
        "time": _time(pod),
    }


def rejection_document(rejection: KubeletRejection) -> dict[str, Any]:
    return rejected_pod_document(rejection.pod) | {
        "policy": rejection.policy,
        "scope": rejection.scope,
        "resources": [{"name": each.name, "numa": each.numa_id} | _quantities(each) for each in rejection.numbers],
        "detail": rejection.detail,
        "advice": rejection.advice,
        "unknown": rejection.unknown,
    }


def _quantities(numbers: ResourceNumbers) -> dict[str, str]:
    amounts = {"requested": numbers.requested, "allocatable": numbers.allocatable, "free": numbers.free}
    return {key: format_amount(numbers.name, amount) for key, amount in amounts.items()}


def _time(pod: Pod) -> str | None:
    time = rejection_time(pod)
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if time else None
