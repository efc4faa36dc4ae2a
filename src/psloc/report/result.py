"""What functions return: dictionaries whose entries are also typed attributes, each with its meaning and unit."""

import base64
import html
import json
import reprlib
from collections.abc import Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from psloc.core.options import as_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A table to be read by a person: for each row, the text under each heading.
TextRows = Sequence[Mapping[str, str]]

_REQUIRED: Any = object()
_ENTRIES_IN_REPR = 4
_UNLIMITED_WIDTH = 10_000


class Entry:
    def __init__(self, meaning: str, unit: str, key: str | None, is_optional: bool) -> None:
        self.meaning, self.unit, self.key, self.is_optional = meaning, unit, key or "", is_optional

    def __set_name__(self, _: type, name: str) -> None:
        self.key = self.key or name

    def __get__(self, row: "Row | None", _: type) -> Any:
        return self if row is None else row.get(self.key)

    def __set__(self, row: "Row", value: Any) -> None:
        if value is None and self.is_optional:
            row.pop(self.key, None)
        else:
            row[self.key] = value


def entry(meaning: str, unit: str = "", *, key: str | None = None, default: None = _REQUIRED) -> Any:
    """Declare an entry of a `Row`. With `default=None` it is optional, and has no key while it is None.

    `key` is for one that can't be an attribute's name, such as "values".
    """
    return Entry(meaning, unit, key, default is None)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(entry,))
class Row(dict[str, Any]):
    """`row.rmse_mm` is `row["rmse_mm"]`, and `row.units["rmse_mm"]` its unit. It is written to JSON as it is."""

    entries: ClassVar[dict[str, Entry]] = {}
    units: ClassVar[dict[str, str]] = {}
    meanings: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls) -> None:
        cls.entries = cls.entries | {name: one for name, one in vars(cls).items() if isinstance(one, Entry)}
        cls.units = {one.key: one.unit for one in cls.entries.values()}
        cls.meanings = {one.key: one.meaning for one in cls.entries.values()}

    def __init__(self, **given: Any) -> None:
        required = {name for name, one in self.entries.items() if not one.is_optional}
        if wrong := (given.keys() - self.entries.keys()) | (required - given.keys()):
            raise TypeError(f"{type(self).__name__} lacks, or does not take, {', '.join(sorted(wrong))}")
        for name in self.entries:
            setattr(self, name, given.get(name))

    def to_dict(self) -> dict[str, Any]:
        """A copy in plain dictionaries, lists and numbers, as in `results.json`."""
        return json.loads(as_json(self))

    def __repr__(self) -> str:
        keys = [key for key, value in self.items() if value is not None]
        shown = [f"{key}={_short(self[key])}" for key in keys[:_ENTRIES_IN_REPR]]
        return f"{type(self).__name__}({', '.join(shown if len(shown) == len(keys) else [*shown, '…'])})"


def _short(value: Any) -> str:
    if isinstance(value, Sized) and not isinstance(value, str):
        return f"<{type(value).__name__} of {len(value)}>"
    return f"{value:.4g}" if isinstance(value, float) else reprlib.repr(value)


def printable(text: object) -> str:
    """Users' text, without the control characters that a terminal would act on."""
    plain = str(text).replace("\N{NO-BREAK SPACE}", " ")
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in plain)


def text_table(rows: TextRows) -> str:
    """In columns, with no line wrapped."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    names = list(dict.fromkeys(name for row in rows for name in row))
    table = Table(box=None, pad_edge=False)
    for name in names:
        table.add_column(Text(name))
    for row in rows:
        table.add_row(*(Text(row.get(name, "")) for name in names))
    console = Console(width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines()).strip("\n")


class Shown:
    """What `print`, the command line and a notebook show of a result."""

    def table(self) -> TextRows:
        """The main numbers, rounded for reading."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        """Sentences that go with the table."""
        return []

    def figure(self) -> "Figure | None":
        """The main picture, if there is one."""
        return None

    def _text(self) -> str:
        return "\n".join(filter(None, [text_table(self.table()), *self.notes()]))

    def __str__(self) -> str:
        return printable(self._text())

    def _repr_html_(self) -> str:
        from psloc.report.page import html_table
        from psloc.report.style import rendered

        parts = [html_table(self.table()), *(f"<p>{html.escape(note)}</p>" for note in self.notes())]
        if (figure := self.figure()) is not None:
            image = base64.b64encode(rendered(figure, "png")).decode()
            parts.append(f'<img src="data:image/png;base64,{image}" style="max-width: 100%">')
        return "\n".join(parts)


class Result(Shown, Row):
    """A `Row` that a public function returns. What `figure` needs beyond the entries is kept in private attributes."""


def with_error(value: float, error: float) -> str:
    """Both to the error's second digit."""
    digits = max(0, 1 - int(f"{error:e}".split("e")[1])) if 0 < error < 1e9 else 2
    return f"{value:.{digits}f}\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{error:.{digits}f}"
