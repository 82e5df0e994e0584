import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import click
import pytest

from kubestow.cli.serving import Address
from kubestow.kube import probe_server
from kubestow.kube.probes import Probes
from tests.lab import Client, Sandbox, free_port

ROLE = [sys.executable, Path(__file__).with_name("example_role.py")]


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


def started(sandbox, *arguments):
    process = sandbox.spawn(*ROLE, *arguments)
    process.wait_for(lambda: "Started" in process.output())
    return process


def logged(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.lab
def test_a_role_serves_until_sigterm_and_then_cleans_up(sandbox):
    address = f"127.0.0.1:{free_port()}"
    process, http = started(sandbox, "work", "--listen", address), Client(f"http://{address}")
    assert http.request("GET", "/readyz") == http.request("GET", "/health") == "ok\n"
    assert http.request("GET", "/status") == {"waiting": 2}
    assert http.metrics()["process_resident_memory_bytes"] > 0
    assert "cannot listen on" in sandbox.run(*ROLE, "work", "--listen", address, check=False).stderr
    assert process.stop() == 0
    lines = logged(process.output())
    assert [line["msg"] for line in lines] == ["Started", "Stopping", "Cleaned up"]
    assert lines[0].items() >= {"level": "info", "name_of_pod": "a\nb"}.items()


@pytest.mark.lab
def test_a_role_that_hangs_while_stopping_is_ended(sandbox):
    process = started(sandbox, "hang", "--listen=")
    assert process.stop() == 1
    assert logged(process.output())[-1]["msg"] == "Ending without a clean stop"


def test_a_failed_task_ends_the_role_and_only_a_bug_has_a_traceback():
    def run(behaviour):
        return subprocess.run([*ROLE, behaviour, "--listen=", "--log-level=warn"], capture_output=True, text=True)

    crash, bad_input = run("crash"), run("bad-input")
    [line] = logged(crash.stderr)
    assert (crash.returncode, line["traceback"].splitlines()[-1]) == (1, "KeyError: 'oops'")
    assert (bad_input.returncode, bad_input.stderr.splitlines()[-1]) == (2, "Error: no such group")


@asynccontextmanager
async def client_of(probes):
    async with probe_server.serving(probes, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            yield http, port


async def test_odd_requests_get_their_status_and_leave_the_server_running():
    (probes := Probes()).page("broken", lambda: 1 / 0)
    async with client_of(probes) as (http, port):
        for sent in (b"", b"\x16\x03\x01 no HTTP\r\n\r\n"):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(sent)
            writer.write_eof()
            assert await reader.read() == b""
            writer.close()
        requests = [
            ("GET", "/healthz?verbose"),
            ("HEAD", "/metrics"),
            ("POST", "/healthz"),
            ("GET", "/no"),
            ("GET", "/broken"),
        ]
        assert [(await http.request(*each)).status for each in requests] == [200, 200, 405, 404, 500]


async def test_probes_fail_and_name_the_check():
    probes, synced = Probes(), False
    async with client_of(probes) as (http, _):

        async def answers():
            responses = [await http.get(path) for path in ("/healthz", "/readyz")]
            return [(each.status, (await each.text()).strip()) for each in responses]

        assert await answers() == [(200, "ok"), (503, "failing: start-up")]
        probes.ready_when("pods", lambda: synced)
        assert await answers() == [(200, "ok"), (503, "failing: pods")]
        synced = True
        probes.watchdog("quick loop", 3600)
        assert await answers() == [(200, "ok"), (200, "ok")]
        probes.watchdog("stuck loop", 0)
        assert await answers() == [(503, "failing: stuck loop")] * 2


@pytest.mark.parametrize(("text", "want"), [(":8080", ("", 8080)), ("[::1]:1", ("::1", 1)), ("", None)])
def test_addresses_are_read(text, want):
    assert Address().convert(text, None, None) == want


@pytest.mark.parametrize("text", ["8080", "host:", ":65536", ":-1"])
def test_bad_addresses_are_rejected(text):
    with pytest.raises(click.BadParameter):
        Address().convert(text, None, None)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("cli.serving, kubestow.kube.errors", {"aiohttp", "prometheus_client", "numpy"}),
        ("kube.service, kubestow.kube.informer, kubestow.kube.leader, kubestow.kube.events", {"numpy", "yaml", "rich"}),
    ],
)
def test_imports_stay_light(modules, unwanted):
    script = f"import sys, kubestow.{modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {*unwanted, "kubestow.engine"} & set(loaded)
