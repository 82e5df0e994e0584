"""The names and labels that the API server would refuse. Mirrors apimachinery's `pkg/util/validation`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from kubestow.api.meta import ObjectMeta
from kubestow.api.pod import Container, PodSpec, Volume

_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_PART)
_SUBDOMAIN = re.compile(rf"{_PART}(?:\.{_PART})*")
LABEL_VALUE = re.compile(r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)

_WITHOUT_DOTS = {"Namespace", "Service", "StatefulSet"}
# A controller appends to these names, or puts them in a label.
_LONGEST = {"CronJob": 52, "StatefulSet": 52, "Job": 63, "Namespace": 63, "Service": 63}


def in_metadata(kind: str, meta: ObjectMeta) -> Iterator[str]:
    """`kind` is qualified. The server cuts a generated name to length."""
    if kind == "ClusterConfig.eksctl.io":  # no API server sees it
        return
    longest = len(meta.name) if meta.generate_name else _LONGEST.get(kind, 253)
    if fault := _fault(meta.name, longest, dots=kind not in _WITHOUT_DOTS):
        yield f"metadata.name {fault}"
    if meta.namespace and (fault := _dns_label_fault(meta.namespace)):
        yield f"metadata.namespace {fault}"
    if meta.labels:
        yield from in_labels(meta.labels, "metadata.labels")


def in_pod_spec(spec: PodSpec, path: str) -> Iterator[str]:
    lists: dict[str, Sequence[Container | Volume]] = {
        "containers": spec.containers,
        "initContainers": spec.init_containers,
        "volumes": spec.volumes,
    }
    for field, named in lists.items():
        for index, each in enumerate(named):
            if each.name and (fault := _dns_label_fault(each.name)):
                yield f"{path}.{field}[{index}].name {fault}"
    yield from in_labels(spec.node_selector, f"{path}.nodeSelector")


def in_labels(labels: Mapping[str, str], field: str) -> Iterator[str]:
    for key, value in labels.items():
        if not _is_label(key, value):
            yield f"{field}[{key[:80]}] is not a valid label: at most 63 letters, digits, '-', '_' or '.'"


@lru_cache(maxsize=4096)
def _is_label(key: str, value: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    if slash and _fault(prefix, 253, dots=True):
        return False
    return bool(LABEL_VALUE.fullmatch(name) and (not value or LABEL_VALUE.fullmatch(value)))


@lru_cache(maxsize=4096)
def _dns_label_fault(name: str) -> str | None:
    return _fault(name, 63, dots=False)


def _fault(name: str, longest: int, *, dots: bool) -> str | None:
    if len(name) > longest:
        return f"is longer than {longest} characters"
    if (_SUBDOMAIN if dots else _DNS_LABEL).fullmatch(name):
        return None
    return f"may have only lower-case letters and digits, with {'hyphens and dots' if dots else 'hyphens'} between them"
