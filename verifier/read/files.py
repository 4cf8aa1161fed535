"""Reading a user's file."""

from pathlib import Path

from closedloop.errors import ScenarioError


def read_file(path: Path, most: int) -> bytes:
    """The bytes of a file of at most `most`."""
    try:
        with path.open("rb") as file:
            content = file.read(most + 1)
    except (OSError, ValueError) as error:
        raise ScenarioError(f"cannot read {path}: {getattr(error, 'strerror', error)}. Check the path.") from None
    if len(content) > most:
        raise ScenarioError(f"{path} is larger than the limit of {most >> 20} MB. Check that it is the right file.")
    return content
