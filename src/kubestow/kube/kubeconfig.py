"""Reads kubeconfig files, and merges them as kubectl does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from kubestow.api.errors import InputError
from kubestow.api.text import some

T = TypeVar("T")


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Exec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Server(msgspec.Struct, rename="kebab", omit_defaults=True):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Extension] = []


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _KubeconfigContext(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class _File(msgspec.Struct, rename="kebab"):
    """Entries stay untyped until chosen, so that a broken one does not spoil the others."""

    current_context: str = ""
    contexts: list[dict[str, Any]] = []
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []


class Choice(NamedTuple):
    server: Server
    user: User
    namespace: str


def choose(paths: Sequence[Path], context: str | None) -> Choice:
    """The named context, or the current one. The first file to define a name wins, and its paths start there."""
    files = {path: _read(path) for path in paths}
    name = context or next((file.current_context for file in files.values() if file.current_context), None)
    if not name:
        raise InputError(f"{_listed(files)}: no current-context is set; choose one with --context")
    _, chosen = _entry(files, "context", name, _KubeconfigContext)
    path, server = _entry(files, "cluster", chosen.cluster, Server)
    server.certificate_authority = _beside(path, server.certificate_authority)
    # Like kubectl, go on without credentials if the user is not defined, as for a server behind a proxy.
    defined = any(entry.get("name") == chosen.user for file in files.values() for entry in file.users)
    return Choice(server, _user(files, chosen.user) if defined else User(), chosen.namespace or "default")


def _user(files: dict[Path, _File], name: str) -> User:
    path, user = _entry(files, "user", name, User)
    if user.auth_provider:
        raise InputError(f"{path}: user {name!r}: auth-provider is not supported; use the provider's exec plugin")
    user.token_file = _beside(path, user.token_file)
    user.client_certificate = _beside(path, user.client_certificate)
    user.client_key = _beside(path, user.client_key)
    if user.exec and "/" in user.exec.command:
        user.exec.command = _beside(path, user.exec.command)
    return user


def _entry(files: dict[Path, _File], section: str, name: str, kind: type[T]) -> tuple[Path, T]:
    entries = [(path, entry) for path, file in files.items() for entry in getattr(file, f"{section}s")]
    for path, entry in entries:
        if entry.get("name") == name:
            return path, _convert(_unwrapped(entry.get(section, {})), kind, f"{path}: {section} {name!r}")
    known = some([str(entry.get("name")) for _, entry in entries]) or "none"
    raise InputError(f"{_listed(files)}: there is no {section} {name!r} (found: {known})")


def _read(path: Path) -> _File:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        return _convert(_without_nulls(_parse(content, path) or {}), _File, str(path))
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None


def _parse(content: bytes, path: Path) -> Any:
    try:
        return msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError):
        import yaml
    try:
        return yaml.safe_load(content)
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{path}{f':{mark.line + 1}' if mark else ''}: not valid YAML") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _unwrapped(fields: Any) -> Any:
    """Go's base64 skips line breaks."""
    if not isinstance(fields, dict):
        return fields
    return {
        key: "".join(each.splitlines()) if str(key).endswith("-data") and isinstance(each, str) else each
        for key, each in fields.items()
    }


def _convert(value: object, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}") from None


def _beside(file: Path, path: str) -> str:
    return path and str(file.absolute().parent / path)


def _listed(files: dict[Path, _File]) -> str:
    return ", ".join(map(str, files))
