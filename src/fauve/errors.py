"""The exceptions that users see. Each message is one line, with the cause and the remedy."""

from os import PathLike


class FauveError(ValueError):
    """A setting or an input that fauve cannot use."""


class NoOverlapError(FauveError):
    """Spectra of which not one reaches into the grid's wavelengths."""


class FileError(FauveError):
    """A file that cannot be read or written."""

    def __init__(self, path: str | PathLike[str], cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = str(path), " ".join(cause.split())

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"
