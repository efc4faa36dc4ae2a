"""The comparison of PET designs."""

import pickle

import numpy as np
import pytest

import psloc
from psloc.design.scanner.figures_of_merit import full_width


def test_the_width_of_a_gaussian():
    assert full_width(np.exp(-0.5 * ((np.arange(40) - 17.3) / 4) ** 2), 0.5) == pytest.approx(2.3548 * 2, rel=0.01)


def test_the_scanner_report_tells_two_designs_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("psloc.analyses.pet.imager.LEAST_DECAYS", 60_000)
    monkeypatch.setattr("psloc.design.scanner.figures_of_merit.POINT_DECAYS", 20_000)
    monkeypatch.setattr("psloc.design.scanner.figures_of_merit.RATE_DECAYS", 32_768)
    crystals = {"material": "LYSO", "count": 24, "width_mm": 3, "length_mm": 60, "bore": 8, "cap_length_mm": 0}
    fine = {
        "name": "<b>fine</b>",
        "crystals": crystals,
        "trigger": {"kind": "coincidence"},
        "readout": {"z_sigma_mm": 3, "integration_ns": 200},
    }
    results = psloc.scanner(["kapae-pet", fine], tmp_path / "page.html", events=3e5, minutes=0.15, seed=1)
    learned, window, _, other = results["designs"]
    assert learned["resolution"][0]["sensitivity"] > 1.4 * window["resolution"][0]["sensitivity"]
    assert (other["sensitivity"]["line_fwhm_mm"] < 0.6 * window["sensitivity"]["line_fwhm_mm"]).all()
    assert other["contrast"]["recovery"][-1] > window["contrast"]["recovery"][-1] > 0
    # Over a mean path of 11 mm each, a fifth of the pairs scatter, and the window keeps about half of those.
    assert 0.05 < window["scatter_fraction"] < 0.2
    rates = [row["noise_equivalent_per_s"] for row in window["count_rate"]]
    assert 0 < np.argmax(rates) < len(rates) - 1
    text = (tmp_path / "page.html").read_text().split("<body>")[1]
    assert "&lt;b&gt;fine" in text
    assert "{" not in text

    assert len(repr(results)) < 100
    assert (
        pickle.loads(pickle.dumps(results)).designs[1].resolution[0].radial_mm == window["resolution"][0]["radial_mm"]
    )
    assert ("model" in learned, "model" in window, window.window_sigmas) == (True, False, 2)
    shown = results._repr_html_()
    assert shown[: shown.index("</table>")] in text
    assert "<img" in shown
    assert "&lt;b&gt;fine" in shown
    assert "Design 2, window" in str(results)
    assert str(results).endswith(f"The report is in {tmp_path / 'page.html'}")
