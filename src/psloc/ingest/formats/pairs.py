"""Tables of coincidences, in which each row has two hits, in columns that differ by a 1 and a 2."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from psloc.ingest.formats.base import ENTRY, Block, Sheet
from psloc.ingest.tally import Tally

# The last number in a name, if it is 1: energy1, PostPosition1_X, E_1 (keV).
_FIRST = re.compile(r"(.*\D)1(\D*)")


def twins(columns: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each two columns that differ by a 1 and a 2, under their name without the digit."""
    names = set(columns)
    found = [match for column in columns if (match := _FIRST.fullmatch(column)) and match.expand(r"\g<1>2\2") in names]
    return {(match[1] + match[2]).strip(): (match[0], match.expand(r"\g<1>2\2")) for match in found}


def as_hits(sheet: Sheet) -> Sheet:
    """The same table with a row for each hit. The two of a coincidence have the same ENTRY."""
    both = twins(sheet.columns)
    halves = {half for pair in both.values() for half in pair}

    def blocks(columns: Sequence[str], tally: Tally) -> Iterator[Block]:
        sources = {column: both.get(column, (column, column)) for column in (*columns, ENTRY)}
        for block in sheet.blocks(list({half: None for pair in sources.values() for half in pair}), tally):
            yield {column: np.column_stack([block[a], block[b]]).ravel() for column, (a, b) in sources.items()}

    shared = [column for column in sheet.columns if column not in halves and column not in both]
    return replace(sheet, columns=[*both, *shared], blocks=blocks, level="events", on_clock=True)
