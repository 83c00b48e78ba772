"""An exception for each error code."""


class Error(Exception):
    """The base of all that qstate raises. `code` is as in the HTTP API."""

    code = "unrecognized"


class UnknownJob(Error, LookupError):
    """No job has that name or id."""

    code = "unknown_job"


class UnknownState(Error, LookupError):
    """The job has no such state."""

    code = "unknown_state"


class UnknownKey(Error, LookupError):
    """The state has no such key. A read gives `None` instead."""

    code = "unknown_key"


class NotFound(Error, LookupError):
    """The node has no such thing."""

    code = "not_found"


class BadRequest(Error, ValueError):
    """The request or the job is wrong. For a job, the message has the lines."""

    code = "bad_request"


class Unauthorized(Error):
    """The node needs a token, or does not know this one."""

    code = "unauthorized"


class Forbidden(Error):
    """The token's role, or what the node allows, does not cover it."""

    code = "forbidden"


class Conflict(Error):
    """It would lose data, or the job is in no state for it."""

    code = "conflict"


class TooLarge(Error):
    """The request or its answer is past a limit."""

    code = "too_large"


class Overloaded(Error):
    """The node stayed too busy until the timeout."""

    code = "overloaded"


class NotReady(Error):
    """The job is starting, or the state is being backfilled."""

    code = "not_ready"


class NotOwner(Error):
    """No node owned the key until the timeout."""

    code = "not_owner"


class Timeout(Error, TimeoutError):
    """No answer came in time. A change may still have been made."""

    code = "timeout"


class DiskFull(Error):
    """The node has too little room to take events."""

    code = "disk_full"


class Internal(Error):
    """The node has failed, or its answer makes no sense."""

    code = "internal"


class Unreachable(Error, ConnectionError):
    """No node could be reached."""

    code = "unreachable"


class TlsError(Error, ConnectionError):
    """The node's certificate is not trusted, or only one side speaks TLS."""

    code = "tls"


class OutputError(Error, OSError):
    """A file could not be written."""

    code = "output"


BY_CODE: dict[str, type[Error]] = {kind.code: kind for kind in Error.__subclasses__()}
