"""What a caller is told when a request is refused or a turn fails."""

from makaio_adapters.bus import BusError
from makaio_adapters.log import logger
from makaio_contracts.base import Json, Payload

# The bus's codes for a request that is wrong in itself, and changed nothing.
INVALID = ("invalid_request", "invalid_payload", "invalid_arguments")
# The bus's codes for a thread that was never started, or was deleted.
NO_THREAD = ("unknown_agent", "unknown_session")

_STATUS_OF_CODE = {
    **dict.fromkeys(INVALID, 400),
    **dict.fromkeys(["unknown_message", "unknown_approval"], 404),
    **dict.fromkeys(["turn_active", "too_early", "hash_mismatch", "agent_stopped"], 409),
    **dict.fromkeys(["approval_resolved", "approval_expired", "approval_cancelled"], 409),
    "already_confirmed": 409,
    "message_exists": 409,
    "not_retryable": 409,
    "session_active": 409,
    "call_in_progress": 409,
    "payload_too_large": 413,
    "queue_full": 429,
}
_DELETE_PENDING = (
    "The thread is deleted. Its data will be erased once a sub-agent can be reached, "
    "and until then its id cannot be used."
)
_TYPE_OF_STATUS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    429: "rate_limit_error",
    **dict.fromkeys([500, 502, 503, 504], "server_error"),
}


class ErrorDetail(Payload, frozen=True):
    """`code` is for programs, and `message` for people."""

    code: str
    message: str
    type: str


class ErrorBody(Payload, frozen=True):
    """The body of every refusal."""

    error: ErrorDetail


class HttpError(Exception):
    """A refusal, in words that its caller may read."""

    def __init__(
        self, status: int, code: str, message: str, *, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.retry_after = retry_after

    @property
    def body(self) -> ErrorBody:
        """The error as it is sent."""
        kind = _TYPE_OF_STATUS.get(self.status, "invalid_request_error")
        return ErrorBody(ErrorDetail(self.code, self.message, kind))

    @property
    def json_rpc_body(self) -> Json:
        """The error as JSON-RPC's "invalid request" or "internal error", with our code as data."""
        number = -32600 if self.status < 500 else -32603
        error = {"code": number, "message": self.message, "data": {"code": self.code}}
        return {"jsonrpc": "2.0", "id": None, "error": error}


def invalid(message: str) -> HttpError:
    """The error for a malformed request."""
    return HttpError(400, "invalid_request", message)


def forbidden(message: str) -> HttpError:
    """The error for something that this caller may not do."""
    return HttpError(403, "forbidden", message)


def no_thread() -> HttpError:
    """The error for a thread that does not exist, or is beyond the caller's reach."""
    return HttpError(404, "unknown_thread", "There is no such thread.")


def is_refusal(error: Exception) -> bool:
    """Whether the request was certainly not acted on. After any other failure, it may have been."""
    if isinstance(error, HttpError):
        return error.status < 500
    codes = (*_STATUS_OF_CODE, *NO_THREAD, "approver_unavailable", "tool_unavailable")
    return isinstance(error, BusError) and error.code in codes


def as_http_error(error: Exception, *, operator: bool = False) -> HttpError:
    """Any exception as a refusal. The cause of a failure goes only to the log and to operators."""
    if isinstance(error, HttpError):
        return error
    if not isinstance(error, BusError):
        logger().error("A request failed", exc_info=error)
        return HttpError(503, "internal", "The gateway failed. Its log has the cause.")
    if error.code in NO_THREAD:
        return no_thread()
    if status := _STATUS_OF_CODE.get(error.code):
        return HttpError(status, error.code, error.message)
    logger(code=error.code, cause=error.message).warning("An agent could not be reached")
    message = error.message if operator else f"The agent is unavailable ({error.code})."
    if error.code == "delete_pending":
        message = f"{_DELETE_PENDING} {error.message}" if operator else _DELETE_PENDING
    if error.code == "owner_unreachable" and not operator:
        # It holds no secret, and whoever first sees it is a developer with a user's token.
        message += " Its workers share a store, so they need a bus too: give each the same `bus=`."
    return HttpError(503, error.code, message)
