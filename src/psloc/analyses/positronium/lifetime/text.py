"""A lifetime fit in words, for the terminal and the page."""

from collections.abc import Mapping
from typing import Any

from psloc.report.rounding import with_error

Results = Mapping[str, Any]


def is_histogram(results: Results) -> bool:
    return "channel_ps" in results


def _measured(values: Results, key: str, scale: float = 1.0) -> str:
    value, error = scale * values[key], scale * values[f"{key}_error"]
    return with_error(value, error) if error else f"{value:.6g}"


def _time(values: Results, key: str) -> str:
    """In ps below a nanosecond."""
    return f"{_measured(values, key, 1e3)} ps" if abs(values[key]) < 1 else f"{_measured(values, key)} ns"


def component_rows(results: Results) -> list[dict[str, str]]:
    rows = []
    for number, one in enumerate(results["components"], 1):
        lifetime = _time(one, "lifetime_ns") + ("" if one["lifetime_ns_error"] else ", fixed")
        rows.append({"Component": str(number), "Lifetime": lifetime, "Intensity (%)": _measured(one, "intensity", 100)})
        if not is_histogram(results):
            rows[-1]["Share (%)"] = _measured(one, "share", 100)
    if results["has_prompt_peak"]:
        share = _measured(results, "prompt_share", 100)
        rows.insert(0, {"Component": "prompt", "Lifetime": "unresolved", "Intensity (%)": "", "Share (%)": share})
    return rows


def gaussian_rows(results: Results) -> list[dict[str, str]]:
    return [
        {"FWHM": _time(one, "fwhm_ns"), "Shift": _time(one, "shift_ns"), "Weight (%)": _measured(one, "weight", 100)}
        for one in results["gaussians"]
    ]


def sentences(results: Results) -> list[str]:
    gaussians = len(results["gaussians"])
    if is_histogram(results):
        width = f"a FWHM of {_time(results, 'fwhm_ns')}"
        background = f"{_measured(results, 'background_per_ns', results['channel_ps'] / 1e3)} counts per channel"
        span = "in channels {} to {}, of {:g} ps each".format(*results["range"], results["channel_ps"])
    else:
        width = f"a σ of {_time(results, 'sigma_ns')} at 511 keV"
        background = f"{_measured(results, 'background_per_ns')} events per ns"
        span = f"from {results['edges_ns'][0]:.4g} to {results['edges_ns'][-1]:.4g} ns"
    return [
        f"The mean lifetime is {_time(results, 'mean_lifetime_ns')}.",
        *(
            f"The source's own {100 * one['share']:g}% at {one['lifetime_ns']:g} ns is left out of the intensities."
            for one in results["source_components"]
        ),
        f"The resolution has {width}, from {'one Gaussian' if gaussians == 1 else f'{gaussians} Gaussians'}.",
        f"Time zero is at {_time(results, 'zero_ns')}, and the background is {background}.",
        f"The fit covers {results['events']:,} counts, {span}.",
        f"The deviance is {results['deviance']:,.0f} for {results['degrees_of_freedom']:,} degrees of freedom.",
        *results["notes"],
    ]
