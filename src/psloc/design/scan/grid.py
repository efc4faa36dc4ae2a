"""The grid of a scan: from the keys and values that a user gives, to a detector for each combination."""

import itertools
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from psloc.core.errors import InputError
from psloc.core.options import as_list
from psloc.setup.detector import Detector

Vary = Mapping[str, Sequence[Any]] | Sequence[str] | str

MAX_POINTS = 1000
# A value in a list on the command line: an array in brackets, or anything up to a comma.
_VALUE = re.compile(r"\[[^\]]*\]|[^,\s][^,]*")


def _value(text: str) -> Any:
    """As TOML reads it, or else as a word, so that BGO needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return float(text) if re.fullmatch(r"[+-]?(\.\d+|\d+\.)", text.strip()) else text.strip()


def axes_of(vary: Vary) -> dict[str, list[Any]]:
    """The values of each key, from a mapping or from texts such as "trigger.thickness_mm=0.05,0.1"."""
    if isinstance(vary, Mapping):
        pairs = [
            (key, np.asarray(values).tolist() if isinstance(values, np.ndarray) else as_list(values))
            for key, values in vary.items()
        ]
    else:
        split = [text.partition("=") for text in as_list(vary)]
        pairs = [(key, [_value(text) for text in _VALUE.findall(values)]) for key, _, values in split]
    axes = {key.strip().lower(): values for key, values in pairs}
    if not axes or len(axes) < len(pairs) or not all("." in key and values for key, values in axes.items()):
        raise InputError("vary each key once, with its table and its values, as in trigger.thickness_mm=0.05,0.1,0.2")
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"that makes {count:,} points, and {MAX_POINTS:,} are the most")
    return axes


def combinations(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def varied_detector(base: Detector, values: Mapping[str, Any]) -> Detector:
    fields = base.model_dump()
    for key, value in values.items():
        *tables, name = key.split(".")
        table = fields
        for part in tables:
            table = table.setdefault(part, {})
            if not isinstance(table, dict):
                raise InputError(f"{key} is no key of a detector: {part} is not a table")
        table[name] = value
    return Detector.parse(fields, "at " + ", ".join(f"{key} = {value}" for key, value in values.items()))
