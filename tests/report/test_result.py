"""A result is a dictionary with typed attributes, and shows itself as a table."""

import json
import pickle

import pandas as pd
import pytest

from psloc.report.result import Result, Row, entry


class Width(Row):
    label: str = entry("What was measured")
    width_mm: float = entry("Its width", "mm")
    gain: float | None = entry("Over the row before", default=None)
    settings: dict[str, int] | None = entry("What it was measured with", key="values")


class Widths(Result):
    widths: list[Width] = entry("One for each thing")

    def table(self):
        return [{"[b]label": row.label, "width (mm)": f"{row.width_mm:.1f}"} for row in self.widths]

    def notes(self):
        return [f"The first is {self.widths[0].label}."]


RESULT = Widths(widths=[Width(label="[red]<script>" + "x" * 200, width_mm=1.23456789, settings=None)])


def test_it_is_still_a_dictionary():
    (row,) = RESULT["widths"]
    assert (row.width_mm, row.gain) == (row["width_mm"], None)
    assert row.units == {"label": "", "width_mm": "mm", "gain": "", "values": ""}
    assert RESULT.to_dict() == RESULT and type(RESULT.to_dict()["widths"][0]) is dict
    assert list(row) == list(pd.DataFrame(RESULT.widths)) == ["label", "width_mm", "values"]
    assert json.loads(json.dumps(RESULT)) == RESULT
    assert pickle.loads(pickle.dumps(RESULT)).widths[0].width_mm == row.width_mm


def test_entries_are_neither_missing_nor_made_up():
    with pytest.raises(TypeError, match="width_mm"):
        Width(label="a", settings=None)
    with pytest.raises(TypeError, match="depth_mm"):
        Width(label="a", width_mm=1, settings=None, depth_mm=2)


def test_the_repr_is_short_and_users_text_stays_text():
    assert repr(RESULT) == "Widths(widths=<list of 1>)"
    assert "width_mm=1.235)" in repr(RESULT.widths[0])
    assert len(repr(RESULT.widths[0])) < 80
    heading, line, note = str(RESULT).splitlines()
    assert heading.split() == ["[b]label", "width", "(mm)"]
    assert line.split() == [RESULT.widths[0].label, "1.2"]
    assert note.startswith("The first is [red]")
    assert "<script>" not in RESULT._repr_html_()
    assert RESULT._repr_html_().count("&lt;script&gt;") == 2


def test_a_control_character_does_not_reach_the_terminal():
    assert str(Widths(widths=[Width(label="a\x1b[31m", width_mm=1, settings=None)])).endswith("The first is a?[31m.")
