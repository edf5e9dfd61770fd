"""One family of errors, each with its cause and a next step."""


class ModeldeedError(Exception):
    """Anything that modeldeed refuses or cannot do. Its text is one line: the cause, then the next step."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.cause, self.hint = cause, hint

    def __str__(self) -> str:
        return printable(f"{self.cause}; {self.hint}" if self.hint else self.cause)


class BadInput(ModeldeedError):
    """A file, array, name or option that cannot be used as given."""


class Invalid(ModeldeedError):
    """A message, signature or proof that does not verify."""


class Refused(ModeldeedError):
    """A well-formed request that the rules do not allow."""


class NotFound(ModeldeedError):
    """No mark, case or key goes by that name."""


class Unsupported(ModeldeedError):
    """Something from a later version, which this one can neither confirm nor refute."""


class Damaged(ModeldeedError):
    """Stored data no longer reads as it was written."""


def printable(text: str) -> str:
    """Text from anyone as one line that cannot steer a terminal."""
    return "".join(character if character.isprintable() else "\ufffd" for character in " ".join(text.split()))
