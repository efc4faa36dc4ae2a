"""Models in rings, barrels and benches."""

import shlex

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import column, hits_of, one_chunk, with_hits
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.analyses.locate.cells import Cells, regions
from psloc.analyses.locate.spacing import HALF_SIDE
from psloc.core.columns import hit_xy, true_positions, with_columns
from psloc.engines.experiment import detector_in
from psloc.models.fingerprint import MOST_PLACES, Fingerprint, departures
from psloc.models.lines import Lines, Scales
from psloc.models.supply import with_each_readout
from psloc.physics.constants import LIGHT_MM_PER_NS

# Long and narrow, so that most decays trigger.
BLOCKS = {"material": "BGO", "crystal_mm": [30, 4, 4], "count": [1, 8, 8], "blocks": [1, 1, 8], "centre_mm": [45, 0, 0]}
RING = {"arrays": [BLOCKS | {"ring": 5}], "readout": {"sum": "block", "window_kev": [200, 700], "time_sigma_ns": 0.05}}
CRYSTAL = {"material": "NaI", "shape": "cylinder", "crystal_mm": [50, 50, 50], "centre_mm": [30, 0, 0]}
BENCH = {"arrays": [CRYSTAL, CRYSTAL | {"material": "BGO", "angle_deg": 180, "readout": {"threshold_kev": 30}}]}


def ring_events(decays, detector=RING, seed=2):
    return psloc.run("digitize", "F18", decays, detector=detector, seed=seed, threads=1)


@pytest.fixture(scope="module")
def ring():
    return ring_events(4000)


@pytest.fixture(scope="module")
def posterior():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("psloc.models.supply.LOT_DECAYS", 2500)
        patch.setattr("psloc.models.supply.LOT_EVENTS", 1)
        patch.setattr("psloc.models.task.SHORT_BATCH", 256)
        patch.setattr("psloc.models.faults.LEAST_TEMPLATE_DECAYS", 10_000)
        patch.setattr("psloc.analyses.locate.posterior.SETTLING_EVENTS", (1000, 2500))
        return psloc.train(detector=RING, source="F18", decays=1, try_faults=False, seed=1, threads=1)


def test_a_posterior_in_a_ring_is_calibrated_and_beats_the_baselines(ring, posterior):
    found = psloc.locate(ring, method=posterior)
    centre, kmeans, row = psloc.evaluate(psloc.locate(ring, method="kmeans"), found).rmse
    assert row.rmse_mm < 0.7 * min(centre.rmse_mm, kmeans.rmse_mm)
    assert row.area68_mm2 < 0.5 * row.prior_area68_mm2
    assert row.coverage["0.68"] == pytest.approx(0.68, abs=0.04)


def test_maps_and_regions_have_the_scaled_cells(ring, posterior):
    some = ring.slice(0, 40)
    rows, maps = psloc.locate(some, method=posterior, regions=True).to_pylist(), psloc.maps(some, method=posterior)
    for row, grid, point in zip(rows, maps.probability, true_positions(some), strict=True):
        low, sides = (np.array([row[f"region68_{of}{axis}_mm"] for axis in "xy"]).T for of in ("", "side_"))
        ix, iy = np.searchsorted(maps.x_edges_mm, (low + sides / 2).T) - 1
        assert sides.prod(axis=1).sum() == pytest.approx(row["area68_mm2"], rel=1e-4)
        assert grid[iy, ix].sum() == pytest.approx(row["region68_probability"], abs=1e-4)
        if np.isfinite(point).all():
            holds = ((low <= point[:2]) & (point[:2] < low + sides)).all(axis=1).any()
            assert holds == (row["true_likelier_probability"] < 0.68)


def test_with_no_film_only_differences_of_times_count(ring, posterior):
    def located(table):
        return column(psloc.locate(table.replace_schema_metadata(ring.schema.metadata), method=posterior), "x_mm")

    some = one_chunk(ring.slice(0, 128))
    hits, time_ns = hits_of(pa.table(some)), some["time_ns"].flatten().to_numpy()
    later = with_columns(some, hits.columns(time_ns + np.float32(4), hit_xy(some)))
    blind = pa.table(some).drop_columns([name for name in some.schema.names if name.startswith("true_")])
    np.testing.assert_array_equal(located(blind), located(pa.table(some)))
    assert np.median(abs(located(pa.table(later)) - located(blind))) < 0.01
    assert np.median(abs(located(blind.drop_columns(["time_ns"])) - located(blind))) > 0.1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"arrays": [BLOCKS | {"ring": 4}]}, "arrays.0.ring is 4, not 5"),
        ({"solids": [{"shape": "sphere", "diameter_mm": 3, "material": "pmma"}]}, r"number of \[\[solids\]\]"),
        ({"trigger": {"kind": "single"}}, "trigger.kind is single"),
        *(
            ({"readout": RING["readout"] | {key: value}}, f"readout.{key} is")
            for key, value in {
                "sum": "module",
                "window_kev": [350, 700],
                "coincidence_ns": 4,
                "time_sigma_ns": 0.2,
                "position_sigma_mm": [3, "inf", "inf"],
            }.items()
        ),
    ],
)
def test_a_model_refuses_another_geometry_or_readout(posterior, change, cause):
    with pytest.raises(psloc.InputError, match=cause):
        psloc.locate(psloc.stream("F18", 10, detector=RING | change), method=posterior)


def test_the_guard_stops_a_wrong_calibration_and_missing_columns(ring, posterior):
    with pytest.raises(psloc.InputError, match="energy calibration"):
        psloc.locate(with_hits(ring, energy_kev=1.2 * hits_of(ring).energy_kev), method=posterior)
    with pytest.raises(psloc.InputError, match="centre of energy"):
        hits = hits_of(ring)
        psloc.locate(ring.filter(hits.sum(hits.crystal < 512) == 0), method=posterior)
    with pytest.raises(psloc.InputError, match="x_mm was not measured"):
        psloc.locate(ring.drop_columns(["x_mm", "y_mm"]), method=posterior)


def test_a_fingerprint_is_small_and_a_few_dead_crystals_kill_no_place():
    detector = psloc.load_detector("quadra").with_readout(dead_crystals=tuple(range(0, 243_200, 100)))
    sums = Fingerprint.of(one_chunk(psloc.run("digitize", "F18", 300, detector=detector, seed=1)), detector)
    assert len(sums.energy) <= MOST_PLACES
    assert departures(sums, [sums], detector)["dead"] == 0


def test_each_array_keeps_its_own_readout_when_all_are_changed():
    detector = psloc.load_detector(BENCH)
    changed = with_each_readout(detector, lambda one: {"threshold_kev": one.threshold_kev + 5})
    assert [one.threshold_kev for one in changed.readouts] == [5, 35]
    assert [one.energy_fwhm for one in changed.readouts] == [one.energy_fwhm for one in detector.readouts]
    assert changed.hardware() == detector.hardware()


@given(st.sampled_from([0.003, 0.3, 300]), st.floats(-50, 50))
def test_cells_follow_where_positrons_stop(spread_mm, x_mm):
    truth = np.random.default_rng(0).normal((x_mm, 0, 0), spread_mm, (2000, 3))
    cells = Cells.scaled(truth, np.eye(3)[None], (x_mm, 0, 0))
    assert cells.spacing.cell_mm < 0.5 * spread_mm < cells.spacing.offset_mm(HALF_SIDE) / 5
    assert cells.share[-1] < 0.003


def test_a_region_takes_the_densest_cells():
    probability, area_mm2 = np.array([[0.4, 0.35, 0.25]], np.float32), np.array([100, 1, 2], np.float32)
    (inside,), (area,), (held,) = regions(probability, 3, 0.5, area_mm2)
    assert (inside.tolist(), area, held) == ([False, True, True], 3, pytest.approx(0.6))


def test_the_time_of_flight_places_an_annihilation_on_its_line():
    """The first photon scatters once. The annihilation is at x = 100."""
    point = torch.tensor([[[-400.0, 7, 0], [410, 7, 0], [390, 7, 0]]])
    time_ns = torch.tensor([[500, 300, 300]]) / LIGHT_MM_PER_NS + 9
    lines = Lines.of(point, torch.tensor([[1, 0.5, 0.5]]), time_ns, torch.ones(1), Scales(400, 3, 0.02))
    np.testing.assert_allclose(lines.middle[0], [[100, 7, 0]] * 3, atol=0.1)
    assert lines.energy.tolist() == [[1, 1, 0]]


def test_a_classifier_on_a_bench_tells_the_physical_mixture_apart(monkeypatch):
    monkeypatch.setattr("psloc.models.supply.LOT_DECAYS", 4000)
    monkeypatch.setattr("psloc.models.supply.LOT_EVENTS", 1)
    monkeypatch.setattr("psloc.models.task.SHORT_BATCH", 256)
    monkeypatch.setattr("psloc.models.faults.LEAST_TEMPLATE_DECAYS", 10_000)
    bench = BENCH | {"solids": [{"shape": "sphere", "material": "aerogel", "diameter_mm": 9}]}
    options = {"detector": bench, "seed": 1, "threads": 1}
    model = psloc.train(model="classifier", source="F18", decays=1, try_faults=False, **options)
    events = psloc.run("digitize", "F18", 10_000, **options)
    is_three = column(events, "true_photons") == 3
    for timing in (False, True):
        p = column(psloc.classify(events, model=model, timing=timing), "p_three_photon")
        assert p[is_three].mean() - p[~is_three].mean() > 10 * p.std() / np.sqrt(is_three.sum())
        assert p.mean() == pytest.approx(is_three.mean(), abs=0.04)


def test_kmeans_is_the_centre_of_the_measured_energy(ring):
    hits = hits_of(ring)
    expected = hits.sum(hits.energy_kev * hit_xy(one_chunk(ring))[:, 1]) / hits.sum(hits.energy_kev)
    np.testing.assert_allclose(column(psloc.locate(ring, method="kmeans"), "y_mm"), expected, atol=1e-3)


@pytest.mark.parametrize(
    "job",
    [
        lambda events: psloc.locate(events, method="cnn"),
        lambda events: psloc.locate(events, method="kmeans", cut="upper"),
        lambda events: psloc.train(events, model="cnn"),
        lambda events: psloc.train(events, inputs="image"),
        lambda events: psloc.train(detector=RING, source="F18", model="interactions"),
        lambda events: psloc.scan("arrays.0.ring=4,5", "F18", detector=RING, model="cnn"),
        lambda events: psloc.scanner(RING),
        psloc.image,
        psloc.asymmetry,
    ],
)
def test_what_needs_a_square_array_says_so(ring, job):
    with pytest.raises(psloc.InputError, match="only for the square array"):
        job(ring)


@pytest.mark.parametrize("source", ["Co60", "Cs137", "intrinsic"])
def test_a_source_needs_positrons(source):
    events = psloc.stream(source, 10, detector="inveon")
    for job in (psloc.locate, psloc.classify, lambda _: psloc.train(detector="inveon", source=source)):
        with pytest.raises(psloc.InputError, match="needs a source of positrons"):
            job(events)


@pytest.mark.parametrize("detector", [RING, BENCH, BENCH | {"trigger": {"kind": "film", "side_mm": 5}}, "j-pet"])
def test_with_no_shipped_model_the_error_gives_the_command(detector):
    with pytest.raises(psloc.InputError) as refusal:
        psloc.locate(psloc.stream("Na22", 10, detector=detector))
    command = shlex.split(str(refusal.value).split("Train one with: ")[1])
    assert detector_in(command[command.index("--detector") + 1]) == psloc.load_detector(detector)
