class Failure(Exception):
    """A failure's text names the cause and the fix, and is all that the user sees."""

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message)
        self.code = code


class TransientFailure(Failure):
    """The same call may succeed after `wait` seconds."""

    def __init__(self, message: str, code: str = "unreachable", wait: float = 0) -> None:
        super().__init__(message, code)
        self.wait = wait
