"""PET: the projector, the image in its units, and its hot spots."""

import json
import os
import re

import nibabel
import numpy as np
import pyarrow as pa
import pytest
from helpers import hits_of, with_hits
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import psloc
from psloc.analyses.pet import projector
from psloc.analyses.pet.grid import Grid
from psloc.analyses.pet.timing import Exposure, stretches
from psloc.design.scanner.figures_of_merit import full_width, peak_widths

BODY = {"shape": "cylinder", "diameter_mm": 25, "length_mm": 50, "activity_bq_per_ml": 2e4}
BODY_ML = np.pi * 1.25**2 * 5
SPOT = np.array([6.0, -3.0, 11.0])
GRID = Grid((8, 10, 6), (1.0, 1.0, 2.0))


def projected(grid, lines, image):
    found = np.empty(len(lines), np.float32)
    projector.forward(projector.Frame.of(grid), np.float32(lines), np.pad(np.float32(image), 1).ravel(), found)
    return found


def centre_of(spot):
    return np.array([spot[f"{axis}_mm"] for axis in "xyz"])


@given(arrays(np.float32, (20, 6), elements=st.floats(-30, 30, width=32)), st.integers(0, 99))
def test_back_projection_is_the_adjoint(lines, seed):
    """Guards before and after the image catch any index that leaves it."""
    random = np.random.default_rng(seed)
    image, values = random.random(GRID.shape), np.float32(random.random(len(lines)))
    guarded = np.zeros((3, *np.add(GRID.shape, 2)), np.float32)
    projector.backward(projector.Frame.of(GRID), lines, values, guarded[1].ravel())
    assert projected(GRID, lines, image) @ values == pytest.approx(
        (guarded[1] * np.pad(image, 1)).sum(), rel=1e-4, abs=1e-6
    )
    assert not guarded[::2].any()


def random_lines(count):
    way, through = np.random.default_rng(0).normal(size=(2, count, 3))
    way /= np.linalg.norm(way, axis=1)[:, None]
    return np.float32(np.hstack([3 * through - 90 * way, 3 * through + 90 * way])), np.cross(3 * through, way)


def test_a_gaussian_projects_to_its_formula():
    grid, (lines, moment) = Grid((64, 64, 50), (1.0, 1.0, 1.5)), random_lines(500)
    image = np.exp(-sum(axis**2 for axis in np.ix_(*grid.axes())) / (2 * 7**2))
    expected = np.sqrt(2 * np.pi) * 7 * np.exp(-(moment**2).sum(axis=1) / (2 * 7**2))
    np.testing.assert_allclose(projected(grid, lines, image), expected, rtol=0.01)


@pytest.mark.skipif("PARALLELPROJ" not in os.environ, reason="PARALLELPROJ does not name libparallelproj_c.so")
def test_the_projector_agrees_with_parallelproj():
    from benchmarks.pet import parallelproj

    grid, (lines, _), theirs = Grid((40, 32, 48), (1.0,) * 3), random_lines(2000), np.zeros(2000, np.float32)
    image = grid.blurred(np.float32(np.random.default_rng(0).random(grid.shape)), (2, 2)).copy()
    parallelproj(lines, image, theirs, "joseph3d_fwd")
    np.testing.assert_allclose(projected(grid, lines, image), theirs, rtol=0.01)


def test_a_pause_is_not_counted_as_exposure():
    time = np.sort(np.random.default_rng(0).uniform(0, 100, 100_000))
    time = (1e12 * time[(time < 20) | (time > 70)]).astype(np.int64)
    exposure = Exposure(map(stretches, np.array_split(time, 7)), half_life_s=50)
    assert exposure.seconds == pytest.approx(50, rel=1e-3)
    assert exposure.decays_per_bq == pytest.approx(50 / np.log(2) * (1 - 0.5**0.4 + 0.5**1.4 - 0.25), rel=1e-3)


def test_the_width_of_a_gaussian():
    assert full_width(np.exp(-0.5 * ((np.arange(40) - 17.3) / 4) ** 2), 0.5) == pytest.approx(2.3548 * 2, rel=0.01)


@pytest.fixture(scope="module")
def tumour_events():
    tumour = {"shape": "sphere", "centre_mm": SPOT.tolist(), "diameter_mm": 5, "activity_bq_per_ml": 2e5}
    return psloc.run("digitize", {"regions": [BODY, tumour]}, 1.5e6, seed=1)


@pytest.mark.parametrize("method", ["learned", "window"])
def test_a_tumour_is_placed_and_weighed(tmp_path, tumour_events, method):
    image = psloc.image(tumour_events, tmp_path / "mouse.nii.gz", attenuation={"regions": [BODY]}, method=method)
    (spot,) = image.results["hot_spots"]
    errors = np.array([spot[f"{axis}_error_mm"] for axis in "xyz"])
    assert (abs(centre_of(spot) - SPOT) < 3.5 * errors).all()
    assert (errors < (0.25, 0.25, 0.6)).all()
    excess = 1.8e5 * np.pi / 6 * 0.5**3
    assert spot["excess"] == pytest.approx(excess, rel=0.25)

    stored = nibabel.load(tmp_path / "mouse.nii.gz")
    values = stored.get_fdata()
    assert nibabel.aff2axcodes(stored.affine) == ("R", "A", "S")
    assert values.sum() * np.linalg.det(stored.affine) / 1e3 == pytest.approx(2e4 * BODY_ML + excess, rel=0.03)
    peak = nibabel.affines.apply_affine(stored.affine, np.unravel_index(values.argmax(), values.shape))
    assert (abs(peak - SPOT) <= (1, 1, 4)).all()
    assert json.loads((tmp_path / "mouse.json").read_text())["hot_spots"] == [spot]
    assert "://" not in re.sub(r'src="data:[^"]*"', "", (tmp_path / "mouse.html").read_text())


def test_the_image_reads_no_truth(tumour_events):
    events = tumour_events.slice(0, 100_000)
    stated = json.loads(events.schema.metadata[b"psloc"])
    stated["source"] = {"kind": "point", "nuclide": "F18"}
    stated["history"][1]["settings"]["activity_bq"] = 1
    measured = [name for name in events.column_names if not name.startswith("true_")]
    blind = events.select(measured).replace_schema_metadata({"psloc": json.dumps(stated)})
    cold = {"regions": [BODY | {"activity_bq_per_ml": 0}]}
    one = psloc.image(events, attenuation={"regions": [BODY]}, method="window", threads=1)
    np.testing.assert_array_equal(one.values, psloc.image(blind, attenuation=cold, method="window", threads=2).values)


def test_a_decaying_body_is_flat_and_has_no_spot(tmp_path):
    """¹⁵O loses half of its activity during this scan, and an eighth of its positrons leave the body."""
    x, y, _ = np.ogrid[-13:13:53j, -13:13:53j, 0:25]
    affine = np.array([[0.5, 0, 0, -13], [0, 0.5, 0, -13], [0, 0, 2, -24], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(np.float32(0.096 * (np.hypot(x, y) < 12.5) + 0 * _), affine), tmp_path / "mu.nii")
    events = psloc.stream(
        {"nuclide": "O15", "regions": [BODY | {"activity_bq_per_ml": 900}]}, 2e6, detector="kapae-pet", seed=2
    )
    image = psloc.image(events, attenuation=tmp_path / "mu.nii")
    assert image.results["seconds"] > 122
    assert image.results["hot_spots"] == []
    assert image.results["total"] == pytest.approx(900 * BODY_ML, rel=0.05)
    np.testing.assert_allclose(
        image.values[9:23, 9:23, 31:45].reshape(2, 7, 2, 7, 2, 7).mean(axis=(1, 3, 5)), 900, rtol=0.08
    )


def test_without_a_body_map_the_rim_is_no_spot_and_errors_are_larger(tumour_events):
    (spot,) = psloc.image(tumour_events, method="window").results["hot_spots"]
    assert (abs(centre_of(spot) - SPOT) < 3 * np.array([spot[f"{axis}_error_mm"] for axis in "xyz"])).all()


@pytest.mark.parametrize("decays", [12, 3000])
def test_too_few_counts_give_no_spot(decays):
    assert psloc.run("image", "mouse", decays, seed=1).results["hot_spots"] == []


@pytest.mark.parametrize("engine", ["fast", pytest.param("geant4", marks=pytest.mark.geant4)])
def test_a_point_is_sharp_and_in_its_place(engine):
    centre = {"centre_mm": [0, -8, 5]}
    phantom = {
        "regions": [{"shape": "sphere", "diameter_mm": 6} | centre, {"shape": "point", "activity_bq": 1e4} | centre]
    }
    image = psloc.image(psloc.run("digitize", phantom, 2e4, engine=engine, seed=1))
    (spot,) = image.results["hot_spots"]
    assert np.linalg.norm(centre_of(spot) - centre["centre_mm"]) < 0.3
    assert max(peak_widths(image)[:2]) < 3


def test_events_without_times_give_decays():
    events = psloc.run("digitize", "points", 1e5, activity_bq=0, seed=1)
    results = psloc.image(events, attenuation="points", method="window").results
    assert (results["units"], len(results["hot_spots"])) == ("decays/ml", 7)
    assert results["total"] == pytest.approx(1e5, rel=0.03)


def test_events_of_another_detector_are_refused(tumour_events):
    events = tumour_events.slice(0, 50_000)
    hits = hits_of(events)
    with pytest.raises(psloc.InputError, match="energy calibration"):
        psloc.image(with_hits(events, energy_kev=0.8 * hits.energy_kev), method="window", window_sigmas=4)
    lacks = pa.array(hits.sum(hits.crystal == 102) == 0)
    with pytest.raises(psloc.InputError, match="never fire"):
        psloc.image(events.filter(lacks), method="window")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o out.png", "should end in .nii"),
        ("-o out.nii --method magic", "nor learned or window"),
        ("-o out.nii --window-sigmas 3", "only --method window"),
        ("-o out.nii --voxel-mm 0.02 0.02 0.02", "are the most"),
        ("-o out.nii --attenuation nowhere.nii", "missing"),
        ("-o out.nii --updates 0", "whole number"),
        ("-o taken.nii", "taken.html exists"),
    ],
)
def test_bad_options_name_the_cause(cli, tmp_path, options, cause):
    cli("run digitize --source mouse --events 100 -o events.parquet")
    (tmp_path / "taken.html").touch()
    assert cause in cli(f"image events.parquet {options}", status=1)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_detector_with_a_film_makes_no_image(events):
    with pytest.raises(psloc.InputError, match="kapae-pet"):
        psloc.image(events)


def test_the_scanner_report_tells_two_designs_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("psloc.analyses.pet.scanner._LEAST_DECAYS", 60_000)
    monkeypatch.setattr("psloc.design.scanner.figures_of_merit.POINT_DECAYS", 20_000)
    monkeypatch.setattr("psloc.design.scanner.figures_of_merit.RATE_DECAYS", 32_768)
    crystals = {"material": "LYSO", "count": 24, "width_mm": 3, "length_mm": 60, "bore": 8, "cap_length_mm": 0}
    fine = {
        "name": "<b>fine</b>",
        "crystals": crystals,
        "trigger": {"kind": "coincidence"},
        "readout": {"z_sigma_mm": 3, "integration_ns": 200},
    }
    designs = psloc.scanner(["kapae-pet", fine], tmp_path / "page.html", events=3e5, minutes=0.15, seed=1)["designs"]
    learned, window, _, other = designs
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
