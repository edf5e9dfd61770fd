"""The ways in which a registry turns down work that may be sound."""

from modeldeed_protocol.errors import ModeldeedError


class TooLarge(ModeldeedError):
    """A request past a limit of size or nesting."""


class Busy(ModeldeedError):
    """Nothing was stored, and the same request may succeed after a wait."""

    def __init__(self, cause: str, seconds: float) -> None:
        self.seconds = int(seconds) + 1
        super().__init__(cause, f"try again in {self.seconds} s")


class Throttled(Busy):
    """A key or an address has used its share."""


class Overloaded(Busy):
    """The registry has all the work that it can take."""


class StorageFailed(ModeldeedError):
    """The write may have been stored or not. Sending it again is safe."""
