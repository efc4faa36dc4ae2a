"""The look that every figure shares. Users' text stays out of figures, where a $ would be read as mathematics."""

import io
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which stay apart for the colour-blind.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#6B7280",
)
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "image.cmap": "viridis",
    "pdf.fonttype": 42,
}

Arguments = ParamSpec("Arguments")


def styled(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Draw in our style, and leave the user's matplotlib settings alone."""

    @wraps(draw)
    def drawing(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_SETTINGS):
            return draw(*arguments, **keywords)

    return drawing


def panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    """A page-wide figure, and its axes as a grid."""
    figure = Figure((10, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_SETTINGS):
        figure.savefig(buffer, format=kind, dpi=140, bbox_inches="tight", metadata={"Creator": "Made by psloc"})
    return buffer.getvalue()


def isotope(name: str) -> str:
    """²²Na for Na22."""
    symbol = name.rstrip("0123456789")
    return name.removeprefix(symbol).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")) + symbol
