"""Results, as text for a person or as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from psloc.core.options import as_json

_CONDITIONS = {
    "calibrated": "from a raw run, through a calibration",
    "source_assumed": "the source is that of the calibration, and was not stated for this run",
    "delayed": "the hits are those of the delayed window",
    "clocks_moved": "the clocks of several runs were laid end to end",
    "steady": "the activity was held steady",
}
_RUNS_SHOWN = 10


def print_json(results: Mapping[str, Any]) -> None:
    print(as_json(results))


def printable(text: object) -> str:
    """Users' text, without the control characters that a terminal would act on."""
    plain = str(text).replace("\N{NO-BREAK SPACE}", " ")
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in plain)


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([printable(row.get(name) or "") for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_scores(rows: Sequence[Mapping[str, Any]]) -> None:
    def shown(row: Mapping[str, Any]) -> dict[str, object]:
        cells = {
            "file": row["file"] or "(baseline)",
            "method": row["method"],
            "cut": row["cut"],
            "events": f"{row['events']:,}",
        }
        cells["XY RMSE (mm)"] = "{rmse_mm:.3f} ± {error_mm:.3f}".format(**row)
        for name, key, text in (
            ("gain", "gain", "{gain:.3f}"),
            ("along/across (mm)", "along_line_mm", "{along_line_mm:.2f}/{across_line_mm:.2f}"),
            ("68% area/prior (mm²)", "coverage", "{area68_mm2:.1f}/{prior_area68_mm2}"),
            ("covers/claims", "coverage", "{region68_covered:.1%}/{region68_claimed:.1%}"),
        ):
            cells |= {name: text.format(**row)} if key in row else {}
        return cells

    print_table([shown(row) for row in rows])


def _print_image(results: Mapping[str, Any]) -> None:
    print(
        f"{results['lines']:,} lines from {results['events']:,} events: {results['total']:.4g} "
        f"{results['total_units']} in all"
    )
    for spot in results["hot_spots"]:
        place = ", ".join(f"{axis} = {spot[f'{axis}_mm']:.2f} ± {spot[f'{axis}_error_mm']:.2f}" for axis in "xyz")
        print(f"Hot spot at {place} mm, with {spot['excess']:.3g} {results['total_units']} above its surroundings")
    if not results["hot_spots"]:
        print("No hot spot")
    if results["report"]:
        print(printable(f"The report is {results['report']}"))


def print_results(analysis: str, results: Mapping[str, Any], json: bool) -> None:
    if json:
        print_json(results)
    elif analysis == "image":
        _print_image(results)
    else:
        print(printable(results))


def _condition_lines(conditions: Mapping[str, Any]) -> list[str]:
    lines = []
    if conditions["window_ns"]:
        lines.append(f"coincidence window: {conditions['window_ns']:g} ns")
    lines += [text for key, text in _CONDITIONS.items() if conditions[key]]
    for run in conditions["runs"][:_RUNS_SHOWN]:
        name = f" {run['name']}" if run["name"] else ""
        line = f"run{name}: {run['events']:,} events, numbered {run['first_event']} to {run['last_event']}"
        if run["shift"]:
            line += f" (its own numbers plus {run['shift']})"
        lines.append(f"{line}, in {run['live_s']:.4g} s" if run["live_s"] else line)
    if len(conditions["runs"]) > _RUNS_SHOWN:
        lines.append(f"and {len(conditions['runs']) - _RUNS_SHOWN:,} more runs")
    if (conditions["kept_share"] or 1) < 1:
        lines.append(f"kept by selections: {conditions['kept_share']:.2%} of those events")
    return lines


def print_info(found: Mapping[str, Any]) -> None:
    lines = [found["format"] + (f", version {found['format_version']}" if "format_version" in found else "")]
    lines += [
        f"{name}: {rows:,} rows of {', '.join(map(str, found['columns'][name]))}"
        for name, rows in found["tables"].items()
    ]
    lines += [
        f"{key}: {found[key]}"
        for key in ("kind", "cut", "inputs", "weights", "crystals", "decay", "seed", "shape", "voxel_mm")
        if found.get(key)
    ]
    if detector := found.get("detector"):
        shape = "{count} × {count} {material} of {width_mm:g} × {length_mm:g} mm, bore {bore}".format(
            **detector["crystals"]
        )
        lines.append(f"detector: {detector['name']} ({shape})")
    if source := found.get("source"):
        place = (
            "at ({:g}, {:g}, {:g}) mm".format(*source["position_mm"])
            if source["kind"] == "point"
            else f"in the phantom {source['name']}"
        )
        lines.append(f"source: {source['nuclide']} {place}")
    lines += [f"{name.replace('_', ' ')}: {count:,}" for name, count in found.get("counts", {}).items()]
    lines += _condition_lines(found["conditions"]) if "conditions" in found else []
    lines += found.get("notes", [])
    if training := found.get("training"):
        lines.append("trained on {examples:,} events in {seconds:.0f} s".format(**training))
    for step in found.get("history", ()):
        details = {"seed": step["seed"], **step["settings"], "from": " ".join(step["inputs"]) or None}
        lines.append(
            f"history: {step['command']} " + ", ".join(f"{k} {v}" for k, v in details.items() if v is not None)
        )
    print(printable("\n".join(lines)))
