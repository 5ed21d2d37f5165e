"""Reads CSV as people and spreadsheets write it. What is ambiguous is refused, and what is skipped is warned of."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loomc.support.diagnostics import plural, suggest

_DELIMITERS = "\t;|,"
_NEEDS_QUOTES = re.compile(f'[{_DELIMITERS}"\r\n]')
#: Text that a spreadsheet would run, with the apostrophes that may have been put before it to prevent that.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])")
_NEGATIVE = re.compile(r"-(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SAMPLE_ROWS = 200
#: From here on, f32 does not hold every integer.
_EXACT_FLOATS = 1 << 24
_MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "null", "none"])
_GROUP_MARKS = " '\u2019\u00a0\u202f"


def _style(point: str, comma: str) -> tuple[re.Pattern[str], dict[int, str | None]]:
    """What a number looks like, and the translation that puts it in Python's notation."""
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{comma}{_GROUP_MARKS}][0-9]{{3}})+)"
    digits = rf"(?:{integer}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:e[-+]?[0-9]+)?"
    pattern = re.compile(rf"[-+\u2212]?(?:{digits}|inf|infinity|nan)", re.IGNORECASE)
    return pattern, str.maketrans({point: ".", "\u2212": "-", **dict.fromkeys(comma + _GROUP_MARKS)})


#: By the decimal mark.
_STYLES = {".": _style(".", ","), ",": _style(",", ".")}
#: A number with a currency, a unit or brackets.
_DECORATED = re.compile(r"[-+(\u2212]?\s?[$\u20ac\u00a3\u00a5]?\s?[-+]?[0-9][0-9., \u00a0]*[%$\u20ac\u00a3)-]?")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_CODE = re.compile(r"0[0-9]+|[0-9]{19,}")


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern, _ in _STYLES.values())


def _is_title(cell: str) -> bool:
    is_value = cell.lower() in _MISSING or _is_number(cell) or _DECORATED.fullmatch(cell) or _ERROR.fullmatch(cell)
    return not is_value


def _text(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _filled(row: Sequence[str]) -> int:
    return len(row) - row.count("")


def _add_up(parts: Sequence[float], total: float, written: str) -> bool:
    """Whether numbers have a sum, allowing for their rounding to f32 and to the decimals that the sum shows."""
    decimals = re.search(r"[.,]([0-9]+)$", written)
    slack = len(parts) * 0.5 * 0.1 ** len(decimals[1]) if decimals else 0
    return math.isclose(sum(parts), total, abs_tol=slack + 1e-6 * sum(map(abs, parts)))


def _delimiter(text: str) -> str:
    """The one that splits most rows alike. A comma loses a tie, since it may be a decimal mark."""

    def score(delimiter: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            for row in islice(csv.reader(io.StringIO(text[: 1 << 20], None), delimiter=delimiter), _SAMPLE_ROWS):
                widths[len(row)] += 1
        count = max((count for width, count in widths.items() if width > 1), default=0)
        return count if 2 * count >= widths[1] else 0

    best = max(_DELIMITERS, key=score)
    return best if score(best) else ","


class CsvError(ValueError):
    """Its arguments are a message that starts with the file and the line, and then any notes."""


class Table:
    def __init__(self, name: str, text: str, number: Callable[[str], float], warn: Callable[[str], object]) -> None:
        """`number` converts a cell that has been put in Python's notation, or raises CsvError."""
        self.name, self._number, self.warn = name, number, warn
        declared = re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE)
        self.delimiter = declared[1] if declared else _delimiter(text)
        reader = csv.reader(io.StringIO(text, None), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        #: The rows that are not blank, and the line on which each starts.
        self.rows: list[list[str]] = []
        self.lines: list[int] = []
        line = 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and not (declared and line == 1):
                    self.rows.append(cells)
                    self.lines.append(line)
                line = reader.line_num + 1
        except csv.Error as error:
            raise CsvError(f"{name}:{line}: {error}", "check the quotes in that row") from None
        self._skip_titles()
        self._square()
        self._has_total = len(self.rows) > 1 and bool(_TOTAL.fullmatch(next(filter(None, self.rows[-1]))))

    def _warn_of_total(self, fate: str = "read like any other") -> None:
        if self._has_total:
            self.warn(f"{self.name}:{self.lines[-1]}: this row looks like a total, and it is {fate}")

    def _error(self, row: int, message: str, *notes: str | None) -> CsvError:
        return CsvError(f"{self.name}:{self.lines[row]}: {message}", *notes)

    def _skip_titles(self) -> None:
        """Lines above the table: comments, and words in a row that is mostly empty or is followed by more words."""
        sample = self.rows[:_SAMPLE_ROWS]
        usual = Counter(map(_filled, sample[::-1])).most_common(1)[0][0] if sample else 0
        count = 0
        while count + 1 < len(sample):
            row, below = sample[count], sample[count + 1]
            heads_table = all(_is_title(each) for each in below if each) and not all(map(_is_title, sample[-1]))
            is_comment = row[0][:1] == "#" != row[0] and _is_title(row[0])
            is_comment &= len(row) != len(sample[-1]) or heads_table
            # In a single column only a blank line tells a title from a header above a bad value.
            is_apart = usual > 1 or self.lines[count + 1] > self.lines[count] + 1
            is_alone = is_apart and _filled(row) == 1 and _is_title(max(row))
            is_alone &= usual > 2 or len(row) < usual or heads_table
            if not (is_comment or is_alone):
                break
            count += 1
        if count:
            self.warn(f"{self.name}: the table seems to start at line {self.lines[count]}, so what is above is skipped")
            del self.rows[:count], self.lines[:count]

    def _square(self) -> None:
        """Check that the rows are alike, and drop the columns at either side that hold nothing."""
        if not self.rows:
            return
        first = self.rows[0]
        width = max(index for index, cell in enumerate(first) if cell) + 1
        for index, row in enumerate(self.rows):
            if len(row) != width and (len(row) < width or any(row[len(first) :])):
                problem = f"this row has {plural(len(row), 'cell')}, and line {self.lines[0]} has {len(first)}"
                raise self._error(index, problem)
        used = [at for at in range(len(first)) if any(any(row[at : at + 1]) for row in self.rows)]
        start, end = used[0], used[-1] + 1
        self.rows = [row if len(row) == end and not start else (row + [""] * end)[start:end] for row in self.rows]

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        cells = (cell for row in self.rows for cell in row)
        fits = ([mark for mark, (pattern, _) in _STYLES.items() if pattern.fullmatch(cell)] for cell in cells)
        return {marks[0] for marks in fits if len(marks) == 1}

    def _converted(self, cells: dict[int, str]) -> dict[int, float] | None:
        """A column's cells, by row, as numbers. None if they are not all numbers in one style."""
        marks = [mark for mark, (pattern, _) in _STYLES.items() if all(map(pattern.fullmatch, cells.values()))]
        ambiguous = next((row for row, cell in cells.items() if "," in cell or "." in cell), None)
        if len(marks) == 2 and ambiguous is not None:
            if len(self._marks) == 1:
                marks = list(self._marks)
            elif self.delimiter == ";" or "," in cells[ambiguous]:
                problem = f"the mark in '{cells[ambiguous]}' may be for thousands or for decimals"
                note = "write its numbers without thousands separators, and one of them with more or fewer decimals"
                raise self._error(ambiguous, problem, note)
        if not marks:
            return None
        numbers, plain = {}, _STYLES[marks[0]][1]
        for row, cell in cells.items():
            try:
                numbers[row] = self._number(cell.translate(plain))
            except CsvError as error:
                raise self._error(row, error.args[0]) from None
        return numbers

    def _odd_one(self, cells: dict[int, str]) -> int:
        """The row of a cell that keeps a column from being numbers."""
        patterns = [pattern for pattern, _ in _STYLES.values()]
        return min(([row for row, cell in cells.items() if not each.fullmatch(cell)] for each in patterns), key=len)[0]

    def records(self) -> list[dict[str, Any]]:
        """A map for each row under the header. A column is all numbers, with none for a gap, or all strings."""
        if not self.rows:
            return []
        header = self.rows[0]
        if repeated := [name for name, count in Counter(header).items() if count > 1]:
            raise self._error(0, f"two columns are named '{repeated[0]}'")
        if header in self.rows[1:]:
            raise self._error(self.rows.index(header, 1), "this row repeats the header")
        if any(map(_is_number, header)):
            self.warn(f"{self.name}:{self.lines[0]}: this row is taken for the header, though it has numbers")
        self._warn_of_total()
        header = list(map(_text, header))
        columns = [self._column(name, at) for at, name in enumerate(header)]
        return [dict(zip(header, row, strict=True)) for row in zip(*columns, strict=True)]

    def _column(self, name: str, at: int) -> list[Any]:
        texts = [_text(row[at]) for row in self.rows[1:]]
        cells = {index: row[at] for index, row in enumerate(self.rows) if index and row[at].lower() not in _MISSING}
        if not cells or any(map(_CODE.fullmatch, cells.values())):
            return texts
        if (numbers := self._converted(cells)) is not None:
            return [numbers.get(row) for row in range(1, len(self.rows))]
        if 2 * sum(not _is_title(cell) for cell in cells.values()) > len(cells):
            row = self._odd_one(cells)
            self.warn(f"{self.name}:{self.lines[row]}: '{cells[row]}' is not a number, so column '{name}' is strings")
        return texts

    def numbers(self, column: str | int | None) -> list[float]:
        """One column, by its name or its place. With None, the only column or the only row."""
        if not self.rows:
            return []
        first, last = self.rows[0], self.rows[-1]
        if column is None and len(self.rows) == 1 and len(first) > 1 and not any(map(_is_title, first)):
            self.rows, self.lines = [[cell] for cell in first], self.lines * len(first)
            first = self.rows[0]
        at = self._place(column)
        has_header = type(column) is str or _is_title(first[at])
        has_header |= any(_is_title(top) and _is_number(bottom) for top, bottom in zip(first, last, strict=False))
        cells = {index: row[at] for index, row in enumerate(self.rows) if index or not has_header}
        if (numbers := self._converted(cells)) is None:
            row = self._odd_one(cells)
            raise self._error(row, f"'{cells[row][:40]}' is not a number" if cells[row] else "this cell is empty")
        if has_header and column is None and re.search(r"\d[.,]\d", first[at]):
            self.warn(f"{self.name}:{self.lines[0]}: '{first[at][:40]}' is taken for a header, and not for a number")
        if len(first) == 1 and self.lines[-1] - self.lines[0] >= len(self.rows):
            self.warn(f"{self.name}: its blank lines are skipped, though they may be missing values")
        found = list(numbers.values())
        # A stream has no labels by which a program could leave the total out.
        is_total = self._has_total and len(found) > 1 and _add_up(found[:-1], found[-1], list(cells.values())[-1])
        self._warn_of_total("left out" if is_total else "read like any other")
        return found[:-1] if is_total else found

    def _place(self, column: str | int | None) -> int:
        first = list(map(_text, self.rows[0]))
        shown = ", ".join(first[:10])
        if column is None and len(first) > 1:
            note = "give a name or a place after the path; for decimal commas, start the file with sep=;"
            raise self._error(0, f"there are {len(first)} columns: {shown}", note)
        if isinstance(column, str):
            if first.count(column) != 1:
                how_many = "more than one" if column in first else "no"
                raise self._error(0, f"there is {how_many} column '{column}' among {shown}", suggest(column, first))
            return first.index(column)
        if not 0 <= (column or 0) < len(first):
            raise self._error(0, f"there is no column {column} among {len(first)}")
        return column or 0


def plain_numbers(raw: bytes) -> NDArray[np.float32] | None:
    """A quick way for a large file that is nothing but a number a line, perhaps under a name."""
    name = re.match(rb"[A-Za-z_]\w*\r?\n", raw)
    body = (raw[name.end() :] if name and _is_title(name[0].decode().strip()) else raw).replace(b"\r\n", b"\n")
    if body.translate(None, b"0123456789+-.eE\n"):
        return None
    try:
        with np.errstate(over="raise"):
            numbers = np.fromiter(map(float, cells := body.rstrip().split(b"\n")), np.float64).astype(np.float32)
    except (ValueError, FloatingPointError):
        return None
    large = np.flatnonzero(np.abs(numbers) >= _EXACT_FLOATS).tolist()
    has_long_integer = any(not cells[each].partition(b".")[2].strip(b"0") for each in large)
    return numbers if np.isfinite(numbers).all() and not has_long_integer else None


def encode(rows: Iterable[Iterable[Any]], to_text: Callable[[Any], str]) -> bytes:
    def cell(value: Any) -> str:
        """Python's writer leaves a carriage return bare, and whatever else a reader may take for the delimiter."""
        text = "" if value is None else to_text(value)
        if type(value) is str and _FORMULA.match(text) and not _NEGATIVE.fullmatch(text):
            text = "'" + text
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

    lines = (list(map(cell, row)) for row in rows)
    return "".join(('""' if cells == [""] else ",".join(cells)) + "\n" for cells in lines).encode()
