"""The client and its logins, against a real API server."""

import base64
import json
import sys

import pytest

from kubestow.api.errors import InputError
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.pod import Pod
from kubestow.kube import errors, login
from kubestow.kube.client import Client, decoder
from kubestow.kube.events import Recorder
from kubestow.kube.resources import NODES, PODS
from tests.kube.support import CONFIG_MAPS, config_map, connect, running, until
from tests.lab import objects
from tests.lab.pki import Authority

PLUGIN = """
import json, os, pathlib, sys
with open(sys.argv[1], "a") as calls:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=calls)
print(json.dumps({"status": json.loads(os.environ["STATUS"])}))
"""


async def whoami(client):
    review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


async def test_an_object_is_created_changed_and_deleted(shared_cluster):
    async with connect(shared_cluster) as client:
        first = await client.create(CONFIG_MAPS, config_map("one", "crud", a="1"), namespace="default")
        await client.patch(CONFIG_MAPS, "one", {"data": {"b": "2"}}, namespace="default")
        assert (await client.get(CONFIG_MAPS, "one", namespace="default"))["data"] == {"a": "1", "b": "2"}
        with pytest.raises(errors.Conflict):
            await client.replace(CONFIG_MAPS, "one", first, namespace="default")
        with pytest.raises(errors.Conflict):
            await client.delete(CONFIG_MAPS, "one", namespace="default", uid="another")
        await client.delete(CONFIG_MAPS, "one", namespace="default", uid=first["metadata"]["uid"])
        with pytest.raises(errors.NotFound, match='configmaps "one" not found'):
            await client.get(CONFIG_MAPS, "one", namespace="default")
        with pytest.raises(errors.Invalid):
            await client.create(CONFIG_MAPS, config_map("Not A Name", "crud"), namespace="default")


async def test_apply_takes_another_managers_field_only_by_force(shared_cluster):
    async with connect(shared_cluster, name="first") as first, connect(shared_cluster, name="second") as second:
        await first.apply(CONFIG_MAPS, "applied", {"data": {"a": "1"}}, namespace="default")
        with pytest.raises(errors.Conflict, match="first"):
            await second.apply(CONFIG_MAPS, "applied", {"data": {"a": "2"}}, namespace="default")
        await second.apply(CONFIG_MAPS, "applied", {"data": {"a": "2"}}, namespace="default", force=True)
    assert shared_cluster.api.get("ConfigMap", "applied")["data"] == {"a": "2"}


async def test_a_pod_is_bound_and_given_a_status_through_subresources(shared_cluster):
    shared_cluster.api.create(objects.pod("bound", {"cpu": 1}))
    async with connect(shared_cluster) as client:
        binding = {"metadata": {"name": "bound"}, "target": {"name": "a"}}
        await client.post(PODS, "bound", binding, namespace="default", subresource="binding")
        await client.patch(PODS, "bound", {"status": {"phase": "Running"}}, namespace="default", subresource="status")
        [pod] = await client.list(PODS, decoder(Pod), fields="spec.nodeName=a")
    assert (pod.key, pod.status.phase) == ("default/bound", "Running")


async def test_pages_show_one_moment(shared_cluster):
    shared_cluster.api.create_all([config_map(f"page-{i}", "paged") for i in range(5)])
    found = []
    async with connect(shared_cluster) as client:
        async for page in client.pages(CONFIG_MAPS, labels="group=paged", size=2):
            found.append([decoder(Object)(item).name for item in page.items])
            shared_cluster.api.delete("ConfigMap", "page-4")
    assert found == [["page-0", "page-1"], ["page-2", "page-3"], ["page-4"]]


async def test_rejected_logins_and_rights_have_errors_of_their_own(shared_cluster):
    for token, error in [("wrong", errors.Unauthorized), (shared_cluster.token_for("nobody"), errors.Forbidden)]:
        async with connect(shared_cluster, {"token": token}) as client:
            with pytest.raises(error):
                await client.list(NODES, bytes)


async def test_each_sort_of_user_in_a_kubeconfig_logs_in(shared_cluster):
    pair = shared_cluster.authority.issue("ada")
    certificate, key = (base64.b64encode(path.read_bytes()).decode() for path in pair)
    (shared_cluster.directory / "token").write_text(f"{shared_cluster.token}\n")
    for user, want in [
        ({"client-certificate": pair.certificate.name, "client-key": pair.key.name}, "ada"),
        ({"client-certificate-data": certificate, "client-key-data": key}, "ada"),
        ({"tokenFile": "token"}, "admin"),
        ({"token": shared_cluster.token, "as": "bo", "as-groups": ["system:authenticated", "a"]}, "bo"),
    ]:
        async with connect(shared_cluster, user) as client:
            assert await whoami(client) == want


@pytest.mark.parametrize(
    ("with_certificate", "expiry", "want_calls"),
    [(False, None, 1), (False, "2999-01-01T00:00:00Z", 1), (False, "2001-01-01T00:00:00Z", 3), (True, None, 1)],
)
async def test_an_exec_plugin_runs_again_only_at_expiry(shared_cluster, tmp_path, with_certificate, expiry, want_calls):
    pair = shared_cluster.authority.issue("admin")
    certificate = {"clientCertificateData": pair.certificate.read_text(), "clientKeyData": pair.key.read_text()}
    status = (certificate if with_certificate else {"token": shared_cluster.token}) | {"expirationTimestamp": expiry}
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(tmp_path / "calls")],
        "env": [{"name": "STATUS", "value": json.dumps(status)}],
        "provideClusterInfo": True,
    }
    async with connect(shared_cluster, {"exec": plugin}) as client:
        assert [await whoami(client) for _ in range(3)] == ["admin"] * 3
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    assert [call["spec"]["cluster"]["server"] for call in calls] == [shared_cluster.url] * want_calls


async def test_in_a_pod_a_rotated_token_is_picked_up(shared_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(login, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(shared_cluster.port))
    with pytest.raises(InputError, match="automountServiceAccountToken"):
        login.log_in()
    (tmp_path / "ca.crt").symlink_to(shared_cluster.authority.certificate)
    (tmp_path / "namespace").write_text("kubestow")
    (tmp_path / "token").write_text("expired")
    async with Client(login.log_in()) as client:
        assert client.namespace == "kubestow"
        await client.login.credentials()
        (tmp_path / "token").write_text(shared_cluster.token_for("after-rejection"))
        monkeypatch.setattr(login, "REREAD_SECONDS", 0)
        assert await whoami(client) == "system:serviceaccount:default:after-rejection"
        (tmp_path / "token").write_text(shared_cluster.token_for("in-time"))
        assert await whoami(client) == "system:serviceaccount:default:in-time"


async def test_a_server_is_trusted_only_under_its_own_authority_and_name(shared_cluster, tmp_path):
    own, other = str(shared_cluster.authority.certificate), str(Authority(tmp_path).certificate)

    async def attempt(**fields):
        server = login.Server(shared_cluster.url, **fields)
        async with Client(login.Login(server, login.User(token=shared_cluster.token))) as client:
            return await whoami(client)

    assert await attempt(certificate_authority=own, tls_server_name="localhost") == "admin"
    assert await attempt(insecure_skip_tls_verify=True) == "admin"
    for fields in [
        {"certificate_authority": other},
        {"certificate_authority": own, "tls_server_name": "elsewhere"},
        {},
    ]:
        with pytest.raises(errors.Unreachable, match="certificate verify failed"):
            await attempt(**fields)


async def test_repeats_of_an_event_raise_its_count_and_a_stop_writes_what_waits(shared_cluster):
    def written():
        events = shared_cluster.api.list("Event", fieldSelector="source=example")
        return {(each["involvedObject"]["kind"], each["type"], each["reason"], each["count"]) for each in events}

    pod = ObjectMeta(name="web", namespace="default", uid="1")
    async with connect(shared_cluster) as client:
        events = Recorder(client, "example", repeat_seconds=0.2)
        async with running(events.run()):
            events.record(PODS, pod, "FailedScheduling", "no room", warning=True)
            await until(written)
            for _ in range(3):
                events.record(PODS, pod, "FailedScheduling", "no room", warning=True)
            await until(lambda: written() == {("Pod", "Warning", "FailedScheduling", 4)})
            events.record(NODES, ObjectMeta(name="a"), "ScaleDown", "unneeded")
    assert written() == {("Pod", "Warning", "FailedScheduling", 4), ("Node", "Normal", "ScaleDown", 1)}
