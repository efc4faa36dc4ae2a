"""Results, as text for a person or as JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def print_json(results: Mapping[str, Any]) -> None:
    print(json.dumps(results, indent=1, default=lambda value: value.tolist()))


def printable(text: object) -> str:
    """Users' text, without the control characters that a terminal would act on."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in str(text))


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


def print_info(found: Mapping[str, Any]) -> None:
    lines = [found["format"] + (f", version {found['format_version']}" if "format_version" in found else "")]
    lines += [
        f"{name}: {rows:,} rows of {', '.join(map(str, found['columns'][name]))}"
        for name, rows in found["tables"].items()
    ]
    lines += [
        f"{key}: {found[key]}"
        for key in ("kind", "cut", "inputs", "weights", "crystals", "decay", "seed")
        if found.get(key)
    ]
    if detector := found.get("detector"):
        shape = "{count} × {count} {material} of {width_mm:g} × {length_mm:g} mm, bore {bore}".format(
            **detector["crystals"]
        )
        lines.append(f"detector: {detector['name']} ({shape})")
    if source := found.get("source"):
        lines.append("source: {} at ({:g}, {:g}, {:g}) mm".format(source["nuclide"], *source["position_mm"]))
    lines += [f"{name.replace('_', ' ')}: {count:,}" for name, count in found.get("counts", {}).items()]
    if training := found.get("training"):
        lines.append("trained on {examples:,} events in {seconds:.0f} s".format(**training))
    for step in found.get("history", ()):
        details = {"seed": step["seed"], **step["settings"], "from": " ".join(step["inputs"]) or None}
        lines.append(
            f"history: {step['command']} " + ", ".join(f"{k} {v}" for k, v in details.items() if v is not None)
        )
    print(printable("\n".join(lines)))
