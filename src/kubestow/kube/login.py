"""Which server to talk to, and as whom. Credentials are fetched again as they expire or rotate."""

import asyncio
import base64
import ipaddress
import math
import os
import ssl
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from kubestow.api.errors import InputError
from kubestow.kube.errors import LoginFailed
from kubestow.kube.exec_plugin import run_plugin
from kubestow.kube.kubeconfig import Server, User, choose

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REREAD_SECONDS = 60
EXPIRY_MARGIN_SECONDS = 10


class Credentials(NamedTuple):
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    expires: float


class Login:
    def __init__(self, server: Server, user: User, namespace: str = "default") -> None:
        self.url = _checked_url(server.server)
        self.namespace = namespace
        self.server_name = server.tls_server_name or None
        self.proxy = _proxy(self.url, server.proxy_url)
        if server.certificate_authority and not server.certificate_authority_data:
            try:
                server.certificate_authority_data = _read(server.certificate_authority)
            except LoginFailed as error:
                raise InputError(f"certificate-authority: {error}") from None
        # Like kubectl, never send credentials in the clear.
        self._server, self._user = server, user if self.url.startswith("https:") else User()
        self._pair, self._tls = b"", _trusting(server)
        self._credentials: Credentials | None = None
        self._token = self._user.token
        self._lock = asyncio.Lock()

    async def credentials(self, rejected: Credentials | None = None) -> Credentials:
        """Current credentials. Pass those that the server has just rejected to have them fetched anew."""
        async with self._lock:
            current = self._credentials
            if current is None or current is rejected or current.expires <= time.time():
                current = self._credentials = await self._fetch()
            return current

    async def _fetch(self) -> Credentials:
        user, expires = self._user, time.time() + REREAD_SECONDS
        token = self._current_token()
        certificate = user.client_certificate_data or _read(user.client_certificate)
        key = user.client_key_data or _read(user.client_key)
        if user.exec and not (token or certificate or user.username):
            issued = await run_plugin(user.exec, self._server)
            token, certificate, key = (
                issued.token,
                issued.client_certificate_data.encode(),
                issued.client_key_data.encode(),
            )
            stamp = issued.expiration_timestamp
            expires = stamp.timestamp() - EXPIRY_MARGIN_SECONDS if stamp else math.inf
        headers = _authorization(token.strip(), user) + _impersonation(user)
        if not all(value.isprintable() for _, value in headers):
            raise LoginFailed("the token, or the user to act as, has a line break or another control character")
        return Credentials(tuple(headers), self._presenting(certificate + b"\n" + key if certificate else b""), expires)

    def _current_token(self) -> str:
        """As in client-go, the last token stays in use while its file is unreadable or empty."""
        try:
            self._token = _read(self._user.token_file).decode(errors="replace").strip() or self._token
        except LoginFailed:
            if not self._token:
                raise
        return self._token

    def _presenting(self, pair: bytes) -> ssl.SSLContext:
        """Connections are pooled by TLS context, so it changes only when the certificate does."""
        if pair != self._pair:
            tls = _trusting(self._server)
            if pair:
                _load(tls, pair)
            self._pair, self._tls = pair, tls
        return self._tls


def log_in(kubeconfig: str | Path | None = None, context: str | None = None) -> Login:
    """Use the given file, else those in KUBECONFIG, else ~/.kube/config, else the pod's service account."""
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    candidates = listed or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111 (Path's fails without a home)
    paths = [Path(kubeconfig)] if kubeconfig else [path for path in candidates if os.access(path, os.F_OK)]
    if paths:
        return Login(*choose(paths, context))
    if "KUBERNETES_SERVICE_HOST" in os.environ and not (context or listed):
        return _in_cluster()
    raise InputError(f"no kubeconfig found at {', '.join(map(str, candidates))}; name one with --kubeconfig")


def _in_cluster() -> Login:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; is automountServiceAccountToken off?") from None
    server = Server(f"https://{f'[{host}]' if ':' in host else host}:{port}", str(SERVICE_ACCOUNT / "ca.crt"))
    return Login(server, User(token_file=str(SERVICE_ACCOUNT / "token")), namespace)


def _checked_url(server: str) -> str:
    url = server if "://" in server else f"https://{server}"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username:
            return parts.geturl().rstrip("/")
    raise InputError(f"the cluster's server, {server!r}, is not an https URL")


def _proxy(url: str, configured: str) -> str | None:
    parts, proxies = urlsplit(url), urllib.request.getproxies_environment()
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    entries = ["127.0.0.0/8", "::1", *proxies.get("no", "").lower().split(",")]
    direct = host == "localhost" or any(_exempts(entry.strip(), host, port) for entry in entries)
    proxy = configured or (None if direct else proxies.get(parts.scheme))
    if proxy and proxy.startswith("socks"):
        raise InputError("SOCKS proxies are not supported; use an HTTP proxy, or go through `kubectl proxy`")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def _exempts(entry: str, host: str, port: int) -> bool:
    """One entry of NO_PROXY as Go reads it. urllib knows no ranges, default ports or wildcards."""
    name = entry.removesuffix(f":{port}").strip("[]")
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        with suppress(ValueError):
            return address in ipaddress.ip_network(name, strict=False)
        return entry == "*"
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return entry == "*" or (bool(name) and f".{host}".endswith(f".{name}"))


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise LoginFailed(f"cannot read {path}: {error.strerror}") from None


def _trusting(server: Server) -> ssl.SSLContext:
    # Not `create_default_context`: from Python 3.13 it rejects the authorities of many older clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if server.insecure_skip_tls_verify:
        if server.certificate_authority_data:
            raise InputError("insecure-skip-tls-verify and a certificate-authority cannot both be set")
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif server.certificate_authority_data:
        try:
            tls.load_verify_locations(cadata=server.certificate_authority_data.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InputError(f"the certificate-authority of {server.server} is not a PEM certificate") from None
    else:
        tls.load_default_certs()
    return tls


def _load(tls: ssl.SSLContext, pair: bytes) -> None:
    """The ssl module takes a key only from a file. Where it can, that file is in memory: a pod's disk is read-only."""
    try:
        if hasattr(os, "memfd_create"):
            with os.fdopen(os.memfd_create("client-certificate"), "wb", buffering=0) as memory:
                memory.write(pair)
                tls.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
        else:
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, "pair.pem")).write_bytes(pair)
                tls.load_cert_chain(file, password="")
    except OSError as error:
        raise LoginFailed(f"cannot use the client certificate and its key: {error}") from None


def _authorization(token: str, user: User) -> list[tuple[str, str]]:
    if token:
        return [("Authorization", f"Bearer {token}")]
    if user.username:
        return [("Authorization", "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode())]
    return []


def _impersonation(user: User) -> list[tuple[str, str]]:
    values = {"User": [user.as_user], "Uid": [user.as_uid], "Group": user.as_groups}
    values |= {f"Extra-{quote(key, safe='')}": each for key, each in user.as_user_extra.items()}
    return [(f"Impersonate-{name}", value) for name, each in values.items() for value in each if value]
