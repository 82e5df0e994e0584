"""Asks the kubelet for its configuration, directly: the way through the API server needs far wider rights."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from yarl import URL

from kubestow.agent.own_node import OwnNode
from kubestow.agent.topology.kubelet_config import KubeletConfig, parse_config
from kubestow.agent.topology.pod_resources import Unavailable
from kubestow.kube.errors import KubeError
from kubestow.kube.login import Login

_TIMEOUT = aiohttp.ClientTimeout(total=3)


@dataclass(frozen=True)
class Configz:
    """The token goes only to a server whose certificate the cluster's CA has signed, or that holds the key of
    `certificate`, which a kubelet makes for itself when it is given none.
    """

    login: Login
    own: OwnNode
    certificate: Path

    async def __call__(self) -> KubeletConfig:
        node = self.own.node()
        if not node or not node.kubelet_address:
            raise Unavailable("the Node does not say where its kubelet listens")
        host, port = node.kubelet_address
        try:
            url = URL.build(scheme="https", host=host, port=port, path="/configz")
            credentials = await self.login.credentials()
            # insecure-skip-tls-verify applies only to the API server.
            verifying = credentials.tls.verify_mode != ssl.CERT_NONE
            try:
                answer = await _get(url, credentials.headers, credentials.tls if verifying else self._pinned())
            except aiohttp.ClientConnectorCertificateError:
                if not (verifying and self.certificate.exists()):
                    raise
                answer = await _get(url, credentials.headers, self._pinned())
        except (aiohttp.ClientError, OSError, ValueError, KubeError) as error:
            raise Unavailable(f"/configz of {host}: {str(error) or 'no answer'}") from None
        return parse_config(answer.get("kubeletconfig") if isinstance(answer, dict) else None, "/configz")

    def _pinned(self) -> ssl.SSLContext:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False  # such a certificate names the host, not its address
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        tls.load_verify_locations(self.certificate)
        return tls


async def _get(url: URL, headers: tuple[tuple[str, str], ...], tls: ssl.SSLContext) -> object:
    async with (
        aiohttp.ClientSession(timeout=_TIMEOUT, raise_for_status=True) as session,
        session.get(url, headers=headers, ssl=tls, allow_redirects=False) as response,
    ):
        return await response.json(content_type=None)
