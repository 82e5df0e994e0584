"""Which servers get the agent's token. The real kubelet is in test_exporter_lab."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kubestow.agent.topology.configz import Configz
from kubestow.agent.topology.pod_resources import Unavailable
from kubestow.kube.kubeconfig import Server, User
from kubestow.kube.login import Login
from tests.lab.pki import Authority

pytestmark = pytest.mark.lab


@pytest.mark.parametrize(
    ("cluster_trusts", "on_disk", "asked"),
    [
        ("its authority", "absent", True),
        ("another authority", "its own", True),
        ("another authority", "another", False),
        ("another authority", "absent", False),
        ("anyone", "its own", True),
        ("anyone", "another", False),
        ("anyone", "absent", False),
    ],
)
def test_the_token_goes_only_to_a_verified_kubelet(tmp_path, cluster_trusts, on_disk, asked):
    authority, other, tokens = Authority(tmp_path), Authority(tmp_path), []
    pair, tls = authority.issue("kubelet"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*pair)
    trust = {
        "its authority": {"certificate_authority": str(authority.certificate)},
        "another authority": {"certificate_authority": str(other.certificate)},
        "anyone": {"insecure_skip_tls_verify": True},
    }[cluster_trusts]
    certificate = {"its own": pair.certificate, "another": other.certificate, "absent": tmp_path / "absent"}[on_disk]

    async def answer(request):
        tokens.append(request.headers["Authorization"])
        return web.json_response({"kubeletconfig": {"cpuManagerPolicy": "static"}})

    async def policy():
        await (server := RawTestServer(answer)).start_server(ssl=tls)
        own = SimpleNamespace(node=lambda: SimpleNamespace(kubelet_address=(server.host, server.port)))
        login = Login(Server("https://cluster.invalid", **trust), User(token="secret"))
        try:
            return (await Configz(login, own, certificate)()).cpu_manager_policy
        except Unavailable:
            return None
        finally:
            await server.close()

    assert (asyncio.run(policy()), tokens) == (("static", ["Bearer secret"]) if asked else (None, []))
