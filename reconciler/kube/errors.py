"""What can go wrong with a request."""

import msgspec

from reconciler.api.errors import StormrayError


class KubeError(StormrayError):
    """A request that did not succeed."""


class Unreachable(KubeError):
    """No complete answer arrived, so a write may or may not have been applied."""


class ApiError(KubeError):
    """The API server's refusal, in its own words."""

    def __init__(self, code: int, reason: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(code, reason, message, retry_after)
        self.code, self.reason, self.message, self.retry_after = code, reason, message, retry_after

    def __str__(self) -> str:
        return self.message


class Forbidden(ApiError):
    """RBAC or an admission check does not allow the request."""


class NotFound(ApiError):
    """The object does not exist, or its kind is not served."""


class Conflict(ApiError):
    """The name is taken, or a precondition failed."""


class Gone(ApiError):
    """The resource version is too old to watch or page from."""


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    return isinstance(error, Unreachable) or (
        isinstance(error, ApiError) and (error.code == 429 or error.code >= 500)
    )


def exceeds_quota(error: BaseException) -> bool:
    """Whether a ResourceQuota refused the request. That check comes last, so all the others have passed."""
    return isinstance(error, ApiError) and "exceeded quota" in error.message


def retry_after(error: object) -> float | None:
    """The seconds that the server asked for in Retry-After, if it did."""
    return error.retry_after if isinstance(error, ApiError) else None


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


def refusal(code: int, body: bytes, retry_header: str | None = None) -> ApiError:
    """The error for a response, or for a watch's ERROR event, whose code is in its body."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        status = _Status(message=body[:200].decode(errors="replace"))
    code = code or status.code
    kind = {403: Forbidden, 404: NotFound, 409: Conflict, 410: Gone}.get(code, ApiError)
    wait = float(retry_header) if retry_header and retry_header.isdecimal() else None
    return kind(code, status.reason, " ".join(status.message.split()) or f"HTTP {code}", wait)
