import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.errors import InputError
from kubestow.manifests import from_objects, load
from kubestow.manifests.read import limits, sources
from kubestow.manifests.read.documents import Unreadable
from kubestow.manifests.read.json_reader import read_json
from tests.manifests.builders import make, names, node, pod, workload

NODE, POD = node(labels={"zone": "süd"}), pod(requests={"memory": "8Gi"})
OBJECTS = [NODE, POD, workload("Deployment", replicas=2)]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}
JSON, YAML = json.dumps(LIST, indent=4, ensure_ascii=False), yaml.dump_all(OBJECTS, allow_unicode=True)
HELM_REPORT = f"NAME: x\nLAST DEPLOYED: today\nSTATUS: pending\nHOOKS:\nMANIFEST:\n---\n{YAML}\nNOTES:\n1. a: b: c\n"
LOGS = '==== START logs for container c of pod a/b ====\n{"cut": \n==== END logs for container c of pod a/b ====\n'


def typed_list(item, kind_first=True):
    head = {"apiVersion": item["apiVersion"], "kind": f"{item['kind']}List"}
    items = {"items": [{key: value for key, value in item.items() if key not in head}]}
    return head | items if kind_first else items | head


@pytest.fixture(params=[sources.CHUNK, 300], ids=["whole", "in chunks"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK", request.param)

    def read(content):
        (tmp_path / "input").write_bytes(content.encode() if isinstance(content, str) else content)
        return load([tmp_path / "input"])

    return read


FORMS = {
    "JSON list": JSON,
    "JSON array": json.dumps(OBJECTS),
    "appended JSON": "".join(map(json.dumps, OBJECTS)),
    "JSON lines": "\n".join(map(json.dumps, OBJECTS)),
    "JSON between dashes": "\n---\n".join(map(json.dumps, OBJECTS)),
    "list in a list": json.dumps(LIST | {"items": [LIST]}),
    "typed lists": "".join(json.dumps(typed_list(each)) for each in OBJECTS),
    "typed lists with the kind last": "".join(json.dumps(typed_list(each, False)) for each in OBJECTS),
    "cluster-info dump with logs": LOGS.join(json.dumps(typed_list(each)) + "\n" for each in OBJECTS),
    "YAML documents": YAML,
    "YAML list": yaml.dump(LIST),
    "YAML typed lists": yaml.dump_all(map(typed_list, OBJECTS)),
    "appended YAML lists": "".join(yaml.dump(LIST | {"items": [each]}) for each in OBJECTS),
    "YAML in flow style": yaml.dump(LIST, default_flow_style=True),
    "helm template": "---\n# Source: empty.yaml\n---\n" + YAML + "---\n",
    "helm install --dry-run": HELM_REPORT,
    "CRLF": YAML.replace("\n", "\r\n"),
    "BOM": JSON.encode("utf-8-sig"),
    "joined files with BOMs": b"---\n".join(yaml.dump(each).encode("utf-8-sig") for each in OBJECTS),
    "UTF-16 JSON": JSON.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 YAML without a BOM": YAML.encode("utf-16-be"),
    "gzip": gzip.compress(JSON.encode()),
    "gzip of UTF-16": gzip.compress(YAML.encode("utf-16")),
    "joined gzip": b"".join(gzip.compress(json.dumps(each).encode()) for each in OBJECTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cluster(read, form):
    cluster = read(FORMS[form])
    assert names(cluster.pending) == ["p", "web-0", "web-1"]
    assert cluster == from_objects(OBJECTS)


def bomb(levels):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)]
    return "\n".join(["a0: &a0 [x]", *lines])


BY_FIELD = {"matchFields": [{"key": "name", "operator": "In", "values": ["a"]}]}
BROKEN = {
    "cut-off JSON": (JSON[:-40], r"line \d+, column \d+: the JSON is cut off"),
    "missing comma": (JSON.replace('"Pod",', '"Pod"'), r"line 24, column 13: not valid JSON: expected ','"),
    "cut-off YAML list": (yaml.dump(LIST).removesuffix("kind: List\n"), "cut off"),
    "cut-off gzip": (gzip.compress(JSON.encode())[:-20], "gzip data is cut off"),
    "damaged gzip": (b"\x1f\x8bnonsense", "gzip data is damaged"),
    "cut-off UTF-16": (YAML.encode("utf-16")[:-1], "not valid UTF-16"),
    "Latin-1 YAML": (YAML.encode("latin-1"), "not UTF-8"),
    "zip": (b"PK\x03\x04....", "zip archive"),
    "8GB in JSON": (
        JSON.replace("8Gi", "8GB"),
        r"items\[1\]: Pod p: spec.containers\[0\].resources.requests\[memory\]: '8GB' is not a quantity; write 8Gi",
    ),
    "a field that nodes lack": (
        json.dumps(
            make("PersistentVolume", "v", spec={"nodeAffinity": {"required": {"nodeSelectorTerms": [BY_FIELD]}}})
        ),
        r"PersistentVolume v: .*nodeSelectorTerms\[0\]: matchFields can only have the key metadata.name, not 'name'",
    ),
    "a misspelt scope": (
        json.dumps(make("ResourceQuota", "q", spec={"scopes": ["Besteffort"]})),
        r"ResourceQuota q: spec.scopes\[0\]: unknown value 'Besteffort'",
    ),
    "8GB in YAML": (YAML.replace("8Gi", "8GB"), r"line 13: Pod p: .*'8GB'"),
    "unquoted label": (YAML.replace("süd", "yes"), r"Node a: metadata.labels\[zone\]: expected text.*put it in quotes"),
    "quoted replicas": (YAML.replace("replicas: 2", "replicas: '2'"), "spec.replicas: expected a whole number"),
    "time without a zone": (json.dumps(pod(meta={"creationTimestamp": "2026-01-01T00:00:00"})), "creationTimestamp"),
    "table": ("NAME    READY   STATUS\nweb-0   1/1     Running\n", "table output.*-o json"),
    "describe": ("Name:         web-0\nNamespace:    default\n", "`describe` output"),
    "kubectl's complaint": ("error: You must be logged in to the server\n", "an error message: error: You must"),
    "prose": ("hello there\n", 'line 1: expected a Kubernetes object, found "hello there"'),
    "nothing": ("# empty\n", "no Kubernetes objects"),
    "a failed export": ("", "is empty"),
    "a quoted surge": (
        json.dumps(workload("Deployment", strategy={"rollingUpdate": {"maxSurge": "1"}})),
        "such as 25%",
    ),
    "a huge number": (json.dumps(pod(terminationGracePeriodSeconds=10**20)), "terminationGracePeriodSeconds"),
    "tabs": ("a:\n\tb: 1\n", "line 2, column 1: not valid YAML.*not tabs"),
    "Markdown": (f"```yaml\n{YAML}```\n", "remove the Markdown fences"),
    "forgotten dashes": (YAML.replace("---\n", ""), "line 13: a second `kind`"),
    "Helm template": ("kind: Pod\nmetadata:\n  name: {{ .Values.name }}\n", "line 3: .*helm template"),
    "no kind": ("metadata: {name: x}\n", "object x: `kind` is missing"),
    "no apiVersion": ("kind: Pod\nmetadata: {name: x}\n", "Pod x: `apiVersion` is missing"),
    "no name": ("apiVersion: v1\nkind: Node\n", "Node: metadata.name is missing"),
    "alias bomb": (bomb(12), "aliases expand beyond"),
    "alias of itself": ("a: &a [*a]\n", r"alias \*a has no finished anchor"),
    "deep YAML": ("- " * 100_000, "nested deeper than"),
    "deep JSON": ('{"a":' * 100_000, "nested too deeply"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_input_is_rejected_with_file_place_and_cause(read, case):
    content, message = BROKEN[case]
    with pytest.raises(InputError, match=f"input: .*{message}"):
        read(content)


@pytest.mark.parametrize("limit", ["FILE_BYTES", "OBJECT_BYTES"])
@pytest.mark.parametrize("dump", [json.dumps, yaml.dump])
def test_size_limits_hold_after_unpacking(tmp_path, monkeypatch, limit, dump):
    monkeypatch.setattr(sources, "CHUNK", 1000)
    monkeypatch.setattr(limits, limit, 5000)
    (tmp_path / "big").write_bytes(gzip.compress(dump(pod(meta={"annotations": {"a": "x" * 10_000}})).encode()))
    with pytest.raises(InputError, match="larger than the limit"):
        load([tmp_path / "big"])


def test_the_number_of_objects_is_limited(read, monkeypatch):
    monkeypatch.setattr(limits, "OBJECTS", 2)
    with pytest.raises(InputError, match="more objects than the limit of 2"):
        read(JSON)


def test_a_folder_is_read_in_order_without_logs_and_hidden_files(tmp_path):
    files = {
        "nodes.json": json.dumps(typed_list(NODE)),
        "default/events.json": '{"kind": "EventList", "apiVersion": "v1", "items": null}',
        "default/pods.json": json.dumps(typed_list(pod("first"))),
        "default/web/logs.txt": "{ not: [ anything",
        "later.yml": yaml.dump(pod("second")),
        "forgotten.txt": yaml.dump(pod("third")),
        "values.yaml": "replicas: 3\n",
        ".git/x.json": "{",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    cluster = load([tmp_path])
    assert (names(cluster.nodes), names(cluster.pending)) == (["a"], ["first", "second"])
    assert [Path(line.split(":")[0]).name for line in cluster.warnings] == [
        "forgotten.txt",
        "Node a",
        "values.yaml line 1",
    ]


def test_standard_input_replaces_an_earlier_file_and_progress_adds_up(tmp_path, monkeypatch):
    earlier, later = json.dumps(pod(requests={"cpu": 1})), json.dumps(pod(requests={"cpu": 2}))
    (tmp_path / "a").write_text(earlier)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(later.encode())))
    progress = []
    cluster = load([tmp_path / "a", "-"], namespace="team", progress=progress.append)
    assert cluster.pending["team/p"].spec.containers[0].resources.requests["cpu"].value == 2
    assert progress == [len(earlier), len(earlier + later)]


def test_one_path_or_object_needs_no_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("input").write_text(JSON)
    assert load("input") == load(Path("input")) == from_objects(LIST) == from_objects(OBJECTS)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        load([tmp_path / "absent"])


def test_json_does_not_load_the_yaml_library(tmp_path):
    (tmp_path / "a").write_text(JSON)
    script = "import sys, kubestow.manifests as m; m.load(sys.argv[1:]); sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a"]).returncode == 0


@pytest.mark.parametrize("case", sorted(Path(__file__).parents[1].glob("data/cases/*.yaml")), ids=lambda p: p.stem)
def test_the_sample_cases_load_without_warnings(case):
    cluster = load([case])
    assert cluster.pending and not cluster.warnings


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e30, 1e30) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


def in_chunks(text, size):
    return (text[start : start + size] for start in range(0, len(text), size))


@given(st.lists(VALUES, max_size=4), st.integers(1, 9), st.sampled_from([None, 1]), st.booleans())
def test_items_survive_any_chunk_boundary(items, size, indent, escaped):
    items = [["x" * 64, item] for item in items]
    text = json.dumps({"apiVersion": "v1", "items": items, "count": 12.5}, indent=indent, ensure_ascii=escaped).encode()
    assert [json.loads(bytes(data)) for data, _, _ in read_json(in_chunks(text, size))] == items


def test_json_cut_anywhere_is_reported_as_cut_off():
    text = json.dumps({"items": [{"a": [-1.5e-30, True, None, 'é😀"\\']}, make("Node", "a")]}).encode()
    for end in range(1, len(text)):
        with pytest.raises(Unreadable, match="cut off"):
            list(read_json(iter([text[:end]])))


@given(st.sampled_from([JSON, YAML]), st.integers(0, 2000), st.integers(0, 30), st.binary(max_size=4))
def test_damaged_files_load_or_are_rejected_but_never_crash(tmp_path_factory, text, start, length, noise):
    path, data = tmp_path_factory.getbasetemp() / "damaged", text.encode()
    start %= len(data)
    path.write_bytes(data[:start] + noise + data[start + length :])
    try:
        assert len(load([path]).nodes) <= 1
    except InputError as error:
        assert str(error).startswith(str(path))
