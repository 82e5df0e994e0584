import asyncio
import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from kubestow.agent.topology.kubelet_config import ConfigFiles, KubeletConfig, first_of
from kubestow.agent.topology.pod_resources import Unavailable

KIND = "kind: KubeletConfiguration\n"


@pytest.fixture
def kubelet(tmp_path):
    """This process listens as the kubelet, and a made-up /proc gives it a command line and files."""
    if sys.platform != "linux":
        pytest.skip("only Linux names the process behind a socket")
    process = tmp_path / str(os.getpid())

    def describe(command, files):
        for name, text in {"cmdline": command.replace(" ", "\0"), **files}.items():
            (process / name).parent.mkdir(parents=True, exist_ok=True)
            (process / name).write_text(text)
        return ConfigFiles([path], proc=tmp_path)

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path := Path(folder, "kubelet.sock")))
        listener.listen()
        yield describe


def test_drop_ins_override_the_file_in_order_and_flags_override_both(kubelet):
    source = kubelet(
        "/usr/bin/kubelet --config /etc/k.yaml --config-dir=conf.d --topology_manager_scope pod"
        " --kube-reserved=cpu=1 --kube-reserved memory=1Ki",
        {
            "root/etc/k.yaml": KIND + "topologyManagerPolicy: none\ntopologyManagerScope: container\n"
            "cpuManagerPolicyOptions: {a: 'true', b: 'true'}\nkubeReserved: {cpu: 4, pid: 9}\nmemoryManagerPolicy: ''",
            "cwd/conf.d/20.conf": KIND + "topologyManagerPolicy: restricted\ncpuManagerPolicyOptions: {a: null}",
            "cwd/conf.d/10.conf": KIND + "topologyManagerPolicy: best-effort\nsystemReserved: {cpu: 500m}",
            "cwd/conf.d/30.conf.bak": KIND + "topologyManagerPolicy: single-numa-node",
        },
    )
    config = asyncio.run(source())
    assert (config.topology_manager_policy, config.topology_manager_scope) == ("restricted", "pod")
    assert (config.cpu_manager_policy_options, config.memory_manager_policy) == ({"b": "true"}, "None")
    assert config.reserved == {"cpu": 1500, "memory": 1024}


@pytest.mark.parametrize(
    ("command", "text", "reason"),
    [
        ("k3s agent", KIND, "process cannot be seen"),
        ("kubelet --config=/absent", KIND, "No such file"),
        ("kubelet --config=/k --config-dir=/absent", KIND, "not a folder"),
        ("kubelet --config=/k", "kind: Config", "holds no KubeletConfiguration"),
        ("kubelet --config=/k", "a: [", "line 1"),
        ("kubelet --config=/k", KIND + "reservedSystemCPUs: first", "is not a list"),
    ],
)
def test_what_cannot_be_read_is_not_guessed(kubelet, command, text, reason):
    with pytest.raises(Unavailable, match=reason):
        asyncio.run(kubelet(command, {"root/k": text})())


def test_a_named_file_serves_when_earlier_sources_fail(tmp_path):
    (file := tmp_path / "k.yaml").write_text(KIND + "cpuManagerPolicy: static")
    assert asyncio.run(first_of(ConfigFiles(), ConfigFiles(file=file))()) == KubeletConfig(cpu_manager_policy="static")
