"""Runs a kubeconfig's exec credential plugin (`client.authentication.k8s.io`), as the clouds' clusters need."""

import asyncio
import os
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from kubestow.kube.errors import LoginFailed
from kubestow.kube.kubeconfig import Exec, Server

# Long enough for someone to log in through a browser.
TIME_LIMIT = 300


class ExecCredentialStatus(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: ExecCredentialStatus


async def run_plugin(plugin: Exec, server: Server) -> ExecCredentialStatus:
    name = f"the exec plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise LoginFailed(f"{name} needs a terminal")
    environment = os.environ | {each.name: each.value for each in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = _request(plugin, server, interactive)
    stdin, stdout = None if interactive else asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args, env=environment, stdin=stdin, stdout=stdout
        )
    except OSError as error:
        raise LoginFailed(f"cannot run {name}: {error.strerror}\n{plugin.install_hint}".strip()) from None
    try:
        async with asyncio.timeout(TIME_LIMIT):
            output, _ = await process.communicate()
    except TimeoutError:
        raise LoginFailed(f"{name} gave no answer in {TIME_LIMIT} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise LoginFailed(f"{name} ended with status {process.returncode}")
    try:
        issued = msgspec.json.decode(output, type=_ExecCredential).status
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise LoginFailed(f"{name} printed no ExecCredential: {error}") from None
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise LoginFailed(f"{name} gave neither a token nor a certificate with its key")
    return issued


def _request(plugin: Exec, server: Server, interactive: bool) -> str:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = msgspec.to_builtins(msgspec.structs.replace(server, certificate_authority="", extensions=[]))
        for each in server.extensions:
            if each.name == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = each.extension
    return msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
