"""Print tables for `physics/data/nuclides.toml`, from ENSDF as Geant4's decay data list it.

python tools/make_decay_schemes.py GEANT4_DATA_FOLDER I124 Zr89
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from psloc.physics.constants import ELECTRON_KEV
from psloc.physics.elements import element_table

LEAST_PERCENT = 0.005
# A transition that converts less often, and comes sooner, is a prompt photon.
LEAST_CONVERTED, LEAST_HALF_LIFE_S = 0.002, 1e-10
UNIQUE_FORBIDDEN = {"uniqueFirstForbidden": 1, "uniqueSecondForbidden": 2, "uniqueThirdForbidden": 3}


class Step(NamedTuple):
    kev: float
    k_converted: float
    other_converted: float
    half_life_s: float


class Level(NamedTuple):
    kev: float
    # The index of the level that each step leads to, and its weight.
    steps: list[tuple[int, float, Step]]


def rows_of(folder: Path, data_set: str, z: int, mass_number: int) -> list[list[str]]:
    path = next(folder.glob(f"*{data_set}*")) / f"z{z}.a{mass_number}"
    return [line.split() for line in path.read_text().splitlines() if line.strip() and not line.startswith("#")]


def levels_of(folder: Path, z: int, mass_number: int) -> list[Level]:
    rows, levels = iter(rows_of(folder, "PhotonEvaporation", z, mass_number)), []
    for _, _, kev, half_life_s, _, count in rows:
        levels.append(Level(float(kev), []))
        for _ in range(int(count)):
            lower, step_kev, photons, _, _, alpha, k_share = [*map(float, next(rows)), 0.0][:7]
            converted, delay_s = alpha / (1 + alpha), float(half_life_s) * (float(half_life_s) >= LEAST_HALF_LIFE_S)
            step = Step(round(step_kev, 2), round(converted * k_share, 5), round(converted * (1 - k_share), 5), delay_s)
            levels[-1].steps.append((int(lower), photons * (1 + alpha), step))
    return levels


def cascades(levels: list[Level], start: int) -> Iterator[tuple[float, tuple[Step, ...]]]:
    """Every way down from a level, with its share."""
    steps = levels[start].steps
    if not steps:
        yield 1.0, ()
    for lower, weight, step in steps:
        for share, rest in cascades(levels, lower):
            yield share * weight / sum(one[1] for one in steps), (step, *rest)


def inline_table(**keys: object) -> str:
    given = (f"{key} = {str(value).lower()}" for key, value in keys.items() if value)
    return f"    {{ {', '.join(given)} }},"


def scheme(folder: Path, name: str) -> str:
    symbol, mass = re.findall(r"\D+|\d+", name)
    z, mass_number = list(element_table("symbol")).index(symbol) + 1, int(mass)
    ground, *rows = rows_of(folder, "RadioactiveDecay", z, mass_number)
    rows = rows[: next((index for index, row in enumerate(rows) if row[0] == "P"), len(rows))]
    totals = {row[0]: float(row[-1]) for row in rows if len(row) < 5}
    captures = sum(share for mode, share in totals.items() if mode.endswith("EC"))

    percents: dict[tuple[float, bool, int, tuple[Step, ...]], float] = defaultdict(float)
    for mode, level_kev, _, percent, q_kev, *shape in (row for row in rows if len(row) >= 5):
        is_minus = mode == "BetaMinus"
        endpoint_kev = {"BetaMinus": float(q_kev), "BetaPlus": float(q_kev) - 2 * ELECTRON_KEV}.get(mode, 0.0)
        order = UNIQUE_FORBIDDEN.get("".join(shape), 0) if endpoint_kev else 0
        levels = levels_of(folder, z + 1 if is_minus else z - 1, mass_number)
        start = min(range(len(levels)), key=lambda index: abs(levels[index].kev - float(level_kev)))
        for share, steps in cascades(levels, start):
            percents[round(endpoint_kev, 1), is_minus, order, steps] += share * float(percent)
    kept = sorted((item for item in percents.items() if item[1] >= LEAST_PERCENT), key=lambda item: -item[1])
    unusual = {
        step
        for (*_, steps), _ in kept
        for step in steps
        if step.half_life_s or step.k_converted + step.other_converted >= LEAST_CONVERTED
    }

    lines = [f"[{name}]", f"z = {z}", f"mass_number = {mass_number}", f"half_life_s = {float(ground[-1]):.10g}"]
    if captures:
        lines.append(f"k_capture = {totals['KshellEC'] / captures:.3f}")
    lines.append("branches = [")
    for (endpoint_kev, is_minus, order, steps), percent in kept:
        beta = {"endpoint_kev": endpoint_kev, "is_minus": is_minus, "unique_forbidden": order}
        lines.append(inline_table(percent=round(percent, 3), **beta, photons_kev=[step.kev for step in steps]))
    if unusual:
        lines += ["]", "transitions = [", *(inline_table(**step._asdict()) for step in sorted(unusual))]
    return "\n".join([*lines, "]"])


if __name__ == "__main__":
    print("\n\n".join(scheme(Path(sys.argv[1]), name) for name in sys.argv[2:]))
