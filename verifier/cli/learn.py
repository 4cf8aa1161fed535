"""The commands that train and repair controllers."""

from collections.abc import Callable

COMMANDS: list[Callable[..., None]] = []
