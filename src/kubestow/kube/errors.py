"""What can go wrong with a request, named for what the caller must do about it."""

import msgspec


class KubeError(Exception):
    """Any failure to get an answer from the cluster, or an error response."""


class Unreachable(KubeError):
    """No whole answer came. A write may or may not have happened."""


class LoginFailed(KubeError):
    """There are no credentials to send: a token file is unreadable, or an exec plugin failed."""


class ApiError(KubeError):
    """The server rejected the request. `reason` is its one-word cause, such as "AlreadyExists"."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class Unauthorized(ApiError):
    """The credentials were not accepted."""


class Forbidden(ApiError):
    """RBAC or an admission plugin does not allow it."""


class NotFound(ApiError):
    """The object does not exist, or its kind is not installed."""


class Conflict(ApiError):
    """The object exists already, or has changed since it was read."""


class Gone(ApiError):
    """The server no longer has that resource version: list again."""


class Invalid(ApiError):
    """The object does not pass validation."""


class TooManyRequests(ApiError):
    """The server is overloaded, or a PodDisruptionBudget forbids an eviction."""


class _ApiStatus(msgspec.Struct):
    code: int = 500
    reason: str = ""
    message: str = ""


_BY_STATUS: dict[int, type[ApiError]] = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: TooManyRequests,
}


def rejection(body: bytes, status: int | None = None) -> ApiError:
    """The error for a Status object, or for whatever a proxy sent in its place."""
    try:
        found = msgspec.json.decode(body, type=_ApiStatus)
    except (msgspec.DecodeError, UnicodeDecodeError):
        found = _ApiStatus()
    status = status or found.code
    message = found.message or f"HTTP {status}: {body[:200].decode(errors='replace').strip()}"
    return _BY_STATUS.get(status, ApiError)(status, found.reason, message)
