"""PET: the image in its units, and its hot spots."""

import json
import pickle
import re

import nibabel
import numpy as np
import pyarrow as pa
import pytest
from helpers import hits_of, with_hits

import psloc
from psloc.analyses.pet.timing import Exposure, stretches
from psloc.design.scanner.figures_of_merit import peak_widths

BODY = {"shape": "cylinder", "diameter_mm": 25, "length_mm": 50, "activity_bq_per_ml": 2e4}
BODY_ML = np.pi * 1.25**2 * 5
SPOT = np.array([6.0, -3.0, 11.0])


def centre_of(spot):
    return np.array([spot[f"{axis}_mm"] for axis in "xyz"])


def test_a_pause_is_not_counted_as_exposure():
    time = np.sort(np.random.default_rng(0).uniform(0, 100, 100_000))
    time = (1e12 * time[(time < 20) | (time > 70)]).astype(np.int64)
    exposure = Exposure(map(stretches, np.array_split(time, 7)), half_life_s=50)
    assert exposure.seconds == pytest.approx(50, rel=1e-3)
    assert exposure.decays_per_bq == pytest.approx(50 / np.log(2) * (1 - 0.5**0.4 + 0.5**1.4 - 0.25), rel=1e-3)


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


def test_without_a_body_map_the_rim_is_no_spot(tumour_events):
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


def test_the_image_shows_itself(tmp_path):
    phantom = {"regions": [{"shape": "sphere", "diameter_mm": 6}, {"shape": "point", "activity_bq": 1e4}]}
    events, page = psloc.run("digitize", phantom, 1e4, seed=1), tmp_path / "<b>.html"
    image = psloc.image(events, method="window", voxel_mm=(2, 2, 4), updates=8, report=page, threads=1)
    values, affine, results = pickle.loads(pickle.dumps(image))
    assert (values.ndim, affine.shape, results) == (3, (4, 4), image.results)
    (spot,) = results.hot_spots
    assert (spot.x_mm, spot.units["x_mm"], results.voxel_units) == (spot["x_mm"], "mm", results["units"])
    assert max(len(repr(one)) for one in (image, results, spot)) < 120

    summary, sentence, report = str(image).splitlines()
    assert summary == "{lines:,} lines from {events:,} events: {total:.4g} Bq in all".format(**results)
    assert sentence.startswith(f"Hot spot at x = {spot.x_mm:.2f} ± {spot.x_error_mm:.2f}, y = ")
    assert report == f"The report is {page}"
    for shown in (image._repr_html_(), results._repr_html_()):
        assert "Significance (σ)" in shown
        assert shown[: shown.index("</table>")] in page.read_text()
        assert "<img" in shown
        assert "&lt;b&gt;.html" in shown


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
