"""Named columns of numbers from CSV text, as spreadsheets and loggers write it."""

import csv
import io
import re
from array import array
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, shorten

_DELIMITERS = ",;\t |"
_MOST_TITLE_LINES = 100
_COMMENT = re.compile(r"#(?![A-Z#])")  # unlike `#N/A` and `####`, which stand for lost numbers
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


def read_columns(content: bytes, wanted: Collection[str], origin: str) -> dict[str, Floats]:
    """Those of the `wanted` columns that there are. Other columns may hold anything."""
    try:
        text = content.decode("utf-8-sig")
        names, delimiter, header = _header(text, wanted)
        if not header:
            return {}
        for name in {name for name in wanted if names.count(name) > 1}:
            raise ScenarioError(f"two columns have one name, `{name}`. Rename one.", f"{origin}:{header}")
        places = {name: names.index(name) for name in wanted if name in names}
        numbers, marks = array("d"), _DecimalMarks(origin)
        for line, cells in _rows(text, delimiter):
            if line > header and any(map(str.strip, cells)) and not _COMMENT.match(cells[0]):
                if any(map(str.strip, cells[len(names) :])):
                    raise ScenarioError(
                        f"the row has {len(cells)} values, and the header {len(names)} names. "
                        "With decimal commas, separate the columns by semicolons.",
                        f"{origin}:{line}",
                    )
                cells += [""] * (len(names) - len(cells))
                numbers.extend(marks.number(cells[place], name, line) for name, place in places.items())
    except UnicodeDecodeError:
        raise ScenarioError("this is not UTF-8 text. Save it as CSV UTF-8, or give an NPZ file.", origin) from None
    except csv.Error as error:
        raise ScenarioError(f"this is not CSV: {shorten(error)}. Check its quotes.", origin) from None
    if delimiter != ";":
        marks.refuse_thousands()
    return dict(zip(places, np.reshape(numbers, (-1, len(places))).T, strict=True))


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def _header(text: str, wanted: Collection[str]) -> tuple[list[str], str, int]:
    """The first line that names the most of the columns: its names, its delimiter, and its number or else 0."""
    candidates = [([""], ",", 0)]
    for number, line in enumerate(islice(io.StringIO(text[: 1 << 20], newline=""), _MOST_TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            for _, cells in _rows(line[:100_000].removeprefix("#"), delimiter):  # numpy writes it as a comment
                candidates.append(([cell.strip() for cell in cells], delimiter, number))
    return max(candidates, key=lambda candidate: len({*wanted}.intersection(candidate[0])))


class _DecimalMarks:
    """A file may use points or commas, but with both, one of them could be grouping thousands."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._examples: dict[str, str] = {}
        self._may_group = True

    def number(self, cell: str, column: str, line: int) -> float:
        if mark := "," if "," in cell else "." if "." in cell else "":
            if mark not in self._examples:
                self._examples[mark] = f"`{shorten(cell)}` on line {line}"
            if len(self._examples) > 1:
                examples = " and ".join(self._examples.values())
                raise ScenarioError(f"the numbers mix commas and points: {examples}. Use one.", self._origin)
            if mark == "," and self._may_group:
                self._may_group = bool(_THOUSANDS.fullmatch(cell))
        try:
            return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            problem = f"`{shorten(cell)}`, which is not a number" if cell.strip() else "no value"
            message = f"the column `{column}` has {problem}. Correct it, or remove the row."
            raise ScenarioError(message, f"{self._origin}:{line}") from None

    def refuse_thousands(self) -> None:
        if "," in self._examples and self._may_group:
            message = f"the comma in {self._examples[',']} may mark decimals or thousands. Use points for decimals."
            raise ScenarioError(message, self._origin)
