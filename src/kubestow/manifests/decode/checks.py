"""What is wrong with an object that could be decoded. In a manifest it is a mistake, which `--strict` does not pass."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Raw

from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.pod import Pod
from kubestow.api.pod_set import PodSet
from kubestow.manifests.apiserver import names
from kubestow.manifests.controllers.adapter import WorkloadAdapter
from kubestow.manifests.controllers.context import InvalidWorkload
from kubestow.manifests.decode import unknown_fields
from kubestow.manifests.read.json_reader import duplicate_keys

DUPLICATE_KEY = "duplicate key {}; only its last value counts"
REFUSED = "the API server would refuse it: {}"


def findings(
    kind: Kind[Object], adapter: WorkloadAdapter[Any] | None, found: Object, data: Raw
) -> Iterator[tuple[str, bool]]:
    """Each warning, and whether it is about a mistake."""
    try:
        pod_sets = adapter.pod_sets(found) if adapter else ()
    except InvalidWorkload:
        pod_sets = ()  # it is reported when the workload is expanded
    if kind in unknown_fields.CHECKED_KINDS:
        warnings = unknown_fields.in_object(kind, data)
    else:
        warnings = unknown_fields.in_templates([each.path for each in pod_sets], data)
    is_manifest = not found.metadata.uid
    yield from ((each, is_manifest and each.startswith("unknown field")) for each in warnings)
    if is_manifest:
        yield from ((REFUSED.format(each), True) for each in _refused_names(found, pod_sets))
        if adapter:
            yield from ((DUPLICATE_KEY.format(key), True) for key in duplicate_keys(data))


def _refused_names(found: Object, pod_sets: Sequence[PodSet]) -> Iterator[str]:
    if isinstance(found, Pod):
        yield from names.in_pod_spec(found.spec, "spec")
    for each in pod_sets:
        yield from names.in_labels(each.template.metadata.labels, f"{each.path}.metadata.labels")
        yield from names.in_pod_spec(each.template.spec, f"{each.path}.spec")
