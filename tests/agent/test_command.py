import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kubestow.cli import main
from tests.lab import ApiError, Client, Sandbox, free_port


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--no-devices --no-topology", "nothing to do"),
        ("--no-cc-devices --no-topology", "nothing to do"),
        ("--no-topology --publish crane", "contradict"),
        ("--no-devices --device-config devices.yaml", "contradict"),
        ("--device-config absent.yaml", "absent.yaml: No such file"),
        ("--dra --no-devices", "no devices to offer"),
        ("--zone-type nvidia.com/gpu", "RESOURCE=TYPE"),
        ("--node-name a,b", "cannot be the name of a Node"),
        ("--enforce-cpu-policy", "--runtime-endpoint"),
        ("--undo-cpu-policy", "--runtime-endpoint"),
        ("--enforce-cpu-policy --undo-cpu-policy", "contradict"),
        ("--default-cpu-policy=numa", "do nothing without"),
        ("--enforce-cpu-policy --runtime-endpoint=relative.sock", "absolute path"),
    ],
)
def test_bad_flags_are_rejected_before_anything_starts(arguments, message, monkeypatch):
    monkeypatch.setattr("kubestow.kube.service.serve", lambda *_, **__: pytest.fail("it started"))
    result = CliRunner().invoke(main, ["agent", *arguments.split()])
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("name", "more", "field"),
    [("a.io/b", {"annotations": {"a": "b"}}, "`annotations`"), ("a.io/" + "b" * 60, {}, "`name`")],
)
def test_what_dra_cannot_do_is_named(name, more, field, tmp_path):
    resources = [{"name": name, "devices": [{"each": "/dev/a"} | more]}]
    config = {"apiVersion": "kubestow.io/v1alpha1", "kind": "DeviceConfig", "resources": resources}
    (file := tmp_path / "devices.json").write_text(json.dumps(config))
    result = CliRunner().invoke(main, ["agent", "--dra", f"--device-config={file}", f"--kubeconfig={tmp_path}/none"])
    assert result.exit_code == 2
    assert f"{file}: {name}: " in result.stderr and field in result.stderr


@pytest.mark.parametrize(
    ("flags", "wanted", "unwanted"),
    [
        ([], {"aiohttp", "grpclib"}, set()),
        (["--no-topology"], {"grpclib"}, {"aiohttp", "kubestow.agent.topology.adapter"}),
    ],
)
def test_the_agent_loads_only_what_its_parts_need(flags, wanted, unwanted):
    code = """if True:
        import sys, kubestow.cli, kubestow.kube.service
        kubestow.kube.service.serve = lambda *_, **__: print(*sys.modules)
        kubestow.cli.main()
    """
    result = subprocess.run([sys.executable, "-c", code, "agent", *flags], capture_output=True, text=True, check=True)
    loaded = set(result.stdout.split())
    assert wanted <= loaded
    assert not loaded & {"numpy", "rich", "highspy", "cel_expr_python", "kubestow.engine", "grpc", "aiohttp.web"}
    assert not loaded & unwanted


@pytest.mark.lab
def test_without_credentials_or_a_kubelet_it_lives_on_and_is_not_ready(tmp_path):
    with Sandbox() as sandbox:
        http = Client(f"http://127.0.0.1:{(port := free_port())}")
        agent = sandbox.kubestow("agent", f"--kubelet-dir={tmp_path}", f"--listen=127.0.0.1:{port}")
        for line in ("the topology is not published", "google.com/cc is not registered: no kubelet listens"):
            agent.wait_for(lambda line=line: line in agent.output(), line)
        http.request("GET", "/health")
        with pytest.raises(ApiError, match=r"503.*google.com/cc.*topology"):
            http.request("GET", "/readyz")
        assert agent.stop() == 0
