"""The picture of a training."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from psloc.report.style import panels, styled


@styled
def learning_figure(curve: Sequence[Mapping[str, float | None]]) -> Figure:
    figure, grid = panels(1, 1, 3)
    axes, examples = grid[0, 0], [point.get("examples") for point in curve]
    for name in ("training", "validation"):
        axes.plot(examples, [point.get(f"{name}_loss") for point in curve], ".-", label=name)
    axes.set(xlabel="examples", ylabel="loss")
    axes.legend()
    return figure
