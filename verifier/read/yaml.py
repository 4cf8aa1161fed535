"""YAML text, with the slips that people make in it."""

import io
import re
import warnings
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import RoundTripScanner

from closedloop.errors import ScenarioError, shorten

MAX_ENTRIES = 100_000
MAX_DEPTH = 40
TOO_MUCH = (
    f"the scenario has more than {MAX_ENTRIES:,} entries or {MAX_DEPTH} levels, counting aliases. "
    "Simplify it, and keep large matrices in .npy files."
)
_CAUSES = {
    r"```": "Remove the lines with ```, which belong to Markdown.",
    r"^ *\t": "Indent with plain spaces, not tabs.",
    r"[\u00a0\u2000-\u200b\u202f\u3000]": "There is a non-breaking or other special space. Type a plain one.",
    r"[\u2018\u2019\u201c\u201d]": "There are curly quotes. Type plain ones.",
    r"[\[{].*\w\[": 'Inside [...] or {...}, quote what has brackets of its own, as in ["x[0]", y].',
}
_ADVICE = "Check the brackets and the indentation, and quote text that has `:` or starts with `*` or `[`."


class _Refusal(Exception):
    """The message and the line. Unlike a ValueError, ruamel lets it through."""


class _Scanner(RoundTripScanner):
    def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
        if self.flow_level > MAX_DEPTH:  # scanning takes a time that grows with the square of the depth
            raise _Refusal(TOO_MUCH, self.reader.line + 1)
        super().fetch_flow_collection_start(*arguments, **options)

    def scan_plain(self) -> Any:
        """YAML folds an over-indented `- y >= 1` into the text above it, where it reads as a subtraction."""
        token = super().scan_plain()
        for clause in re.split(r"\b(?:and|or)\b", token.value) if token.end_mark.line > token.start_mark.line else ():
            item = re.split("[<>=]=|^domain", clause, maxsplit=1)[-1].partition(" - ")[2]
            if re.search("[<>=]=", item):
                message = (
                    f"`- {shorten(item)}` is indented so that it continues the line above. Line the list's items up."
                )
                raise _Refusal(message, token.end_mark.line + 1)
        return token


def parse_yaml(content: bytes | str, origin: str) -> object:
    # Parsing is slow, so what is plainly too long is not tried.
    raw = content.encode(errors="replace") if isinstance(content, str) else content
    if max(raw.count(b","), raw.count(b"\n"), raw.count(b"\r")) > MAX_ENTRIES:
        raise ScenarioError(TOO_MUCH, origin)
    loader = YAML()
    loader.Scanner = _Scanner
    try:
        with warnings.catch_warnings(action="ignore"):
            data = loader.load(content)
    except _Refusal as refusal:
        raise ScenarioError(refusal.args[0], f"{origin}:{refusal.args[1]}") from None
    except DuplicateKeyError as error:
        name = str(error.problem).split('"')[1]
        message = f"the key `{name}` is a duplicate. Keep one, or merge the two."
        raise ScenarioError(message, f"{origin}:{error.problem_mark.line + 1}") from None
    except MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark] or [1]
        context = f" {error.context} from line {marks[0]}" if error.context and error.context_mark else ""
        near = raw.decode(errors="replace").splitlines()[max(marks[-1] - 2, 0) : marks[-1]]
        causes = (advice for sign, advice in _CAUSES.items() if any(re.search(sign, line[:1000]) for line in near))
        message = f"this is not valid YAML: {error.problem}{context}. {next(causes, _ADVICE)}"
        raise ScenarioError(message, f"{origin}:{marks[-1]}") from None
    except ReaderError:
        raise ScenarioError("this is not UTF-8 text. Save the scenario as UTF-8.", origin) from None
    except (YAMLError, RecursionError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise ScenarioError(f"this is not valid YAML: {shorten(error)}. Simplify it.", origin) from None
    if loader.version and loader.version < (1, 2):
        raise ScenarioError("YAML 1.1 reads `y` and `n` as booleans. Remove the `%YAML` line.", f"{origin}:1")
    return data


def dump_yaml(data: object) -> bytes:
    writer, stream = YAML(typ="safe", pure=True), io.BytesIO()
    writer.representer.sort_base_mapping_type_on_output = False
    writer.width = 120
    writer.dump(data, stream)
    return stream.getvalue()
