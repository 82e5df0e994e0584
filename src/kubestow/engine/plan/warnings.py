"""The warnings that go with an answer."""

from collections.abc import Iterable

from kubestow.api.text import counted, some
from kubestow.engine.numa import Certainty
from kubestow.engine.scheduling.handle import Handle


def all_warnings(handle: Handle, verdicts: Iterable[tuple[str, str | None, Certainty]] = ()) -> list[str]:
    """Those of the input, the configuration and the engine. `verdicts` has a pod, its node and the certainty."""
    return list(warning_messages(handle, verdicts))


def warning_messages(handle: Handle, verdicts: Iterable[tuple[str, str | None, Certainty]]) -> dict[str, str]:
    """For each warning, its message without the pods and nodes that it names."""
    snapshot = handle.snapshot
    pairs = [(pod, node) for pod, node, certainty in verdicts if node and certainty is Certainty.UNVERIFIED]
    warnings = {each: each for each in (*snapshot.cluster.warnings, *handle.warnings)}
    warnings |= {text: message for message, text in snapshot.warnings_by_message.items()}
    kept = snapshot.cluster.kept_annotations
    if dropped := [key for key in handle.annotations if kept is not None and key not in kept]:
        text = (
            f"plugins read annotations that were left out when the cluster was read: {some(dropped)}; "
            "use `kubestow snapshot --keep-annotation`"
        )
        warnings[text] = text
    if pairs:
        pods, nodes = {pod for pod, _ in pairs}, sorted({node for _, node in pairs})
        text = (
            f"unverified: {counted(len(pods), 'pod')} judged without the NUMA topology of {some(nodes, 2)}; "
            "see `kubestow plan --help`"
        )
        warnings[text] = "unverified"
    return warnings
