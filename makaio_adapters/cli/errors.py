"""How a command fails."""

FAILED = 1
BAD_INPUT = 2
PAUSED = 3
INTERRUPTED = 130
BROKEN_PIPE = 141


class CommandError(Exception):
    """Ends the command with this message and exit status."""

    def __init__(self, message: str, status: int = FAILED) -> None:
        super().__init__(message)
        self.status = status


class BadInput(CommandError):
    """A flag, a file or a setting that the user gave is wrong."""

    def __init__(self, message: str) -> None:
        super().__init__(message, BAD_INPUT)
