import numpy as np
import pyarrow as pa
import pytest
from helpers import SHARED, column, hits_of, needs_shared, one_chunk, with_hits
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans

import psloc
from psloc.analyses.locate.cells import regions
from psloc.analyses.positronium.asymmetry.simulations import mirrored
from psloc.core.columns import true_positions
from psloc.readout.topview import top_views

KAPAE = psloc.load_detector()


def rmse(positions):
    return psloc.evaluate(positions)["rmse"][-1]


@pytest.mark.parametrize("cut", ["1sigma", "upper", "none"])
def test_kmeans_is_scikit_learns(events, cut):
    some = events.slice(0, 60)
    found = psloc.locate(some, method="kmeans", cut=cut)
    for view, row in zip(top_views(hits_of(some), KAPAE, cut), found.to_pylist(), strict=True):
        lit = np.flatnonzero(view)
        if not len(lit):
            assert row["x_mm"] is None
            continue
        fit = KMeans(1, n_init=1).fit(KAPAE.geometry.centre_mm[lit, :2], sample_weight=view.ravel()[lit])
        np.testing.assert_allclose([row["x_mm"], row["y_mm"]], fit.cluster_centers_[0], atol=1e-4)


@pytest.mark.parametrize(("isotope", "centre", "kmeans"), [("F18", 5.10, 7.50), ("Na22", 4.91, 8.67)])
def test_the_baselines_score_as_on_geant4_events(isotope, centre, kmeans):
    events = psloc.digitize(psloc.simulate(isotope, 150_000, decay="2gamma", seed=1), seed=1)
    rows = psloc.evaluate(psloc.locate(events, method="kmeans", cut="upper"))["rmse"]
    assert [row["rmse_mm"] for row in rows] == pytest.approx([centre, kmeans], rel=0.03)


@needs_shared
@pytest.mark.parametrize(("isotope", "cnn", "posterior", "area"), [("F18", 3.70, 2.95, 7.8), ("Na22", 3.95, 3.35, 9.5)])
def test_the_shipped_models_on_independent_geant4_events(isotope, cnn, posterior, area):
    events = psloc.digitize(psloc.read(SHARED / "reference" / f"kapae-{isotope}.parquet", source=isotope), seed=1)
    assert rmse(psloc.locate(events, method="cnn"))["rmse_mm"] <= cnn
    row = rmse(psloc.locate(events))
    assert row["rmse_mm"] <= posterior
    assert row["area68_mm2"] <= area
    assert all(abs(covered - float(level)) < 0.015 for level, covered in row["coverage"].items())


@pytest.mark.parametrize("detector", ["kapae", "kapae-aerogel"])
@pytest.mark.parametrize("isotope", ["F18", "Na22"])
def test_every_shipped_locator_is_calibrated_on_the_physical_mixture(detector, isotope):
    events = psloc.digitize(psloc.simulate(isotope, 40_000, detector=detector, seed=1), seed=1)
    found = psloc.locate(events)
    centre, cnn, posterior = psloc.evaluate(psloc.locate(events, method="cnn"), found)["rmse"]
    assert posterior["rmse_mm"] < cnn["rmse_mm"] < centre["rmse_mm"]
    assert posterior["region68_covered"] == pytest.approx(posterior["region68_claimed"], abs=0.015)
    assert all(abs(covered - float(level)) < 0.015 for level, covered in posterior["coverage"].items())
    for axis in "xyz":
        squared = (column(found, f"{axis}_mm") - column(found, f"true_{axis}_mm")) ** 2
        assert np.nanmean(squared) == pytest.approx(np.nanmean(column(found, f"sigma_{axis}_mm") ** 2), rel=0.12)


def test_maps_regions_and_columns_tell_one_story(events):
    some = events.slice(0, 300)
    found, maps, truth = psloc.locate(some, regions=True).to_pylist(), psloc.maps(some), true_positions(some)
    for row, grid, elsewhere, point in zip(found, maps.probability, maps.elsewhere, truth, strict=True):
        if row["x_mm"] is None:
            assert np.isnan(grid).all()
            continue
        assert grid.sum() + elsewhere == pytest.approx(1, abs=1e-4)
        ix, iy = (
            np.searchsorted(edges, row[f"region68_{axis}_mm"])
            for axis, edges in (("x", maps.x_edges_mm), ("y", maps.y_edges_mm))
        )
        running = np.cumsum(np.sort(grid, axis=None)[::-1])
        assert len(ix) == row["area68_mm2"] == np.searchsorted(running, 0.68) + 1
        assert grid[iy, ix].sum() == pytest.approx(row["region68_probability"], abs=1e-4)
        assert grid.sum(axis=0) @ (maps.x_edges_mm[:-1] + 0.5) == pytest.approx(row["x_mm"], abs=0.6)
        holds = tuple(np.floor(point[:2])) in zip(row["region68_x_mm"], row["region68_y_mm"], strict=True)
        assert holds == (row["true_likelier_probability"] < 0.68)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=70).filter(any), st.sampled_from([0.5, 0.68, 0.95]))
def test_a_region_is_the_fewest_cells(weights, share):
    probability = (np.array(weights) / sum(weights)).astype(np.float32)
    (inside,), (area,), (held,) = regions(probability[None], len(weights), share)
    assert area == inside.sum()
    assert share <= held == pytest.approx(probability[inside].sum(), abs=1e-5)
    assert np.sort(probability)[::-1][: int(area) - 1].sum() < share + 1e-5


def test_the_posterior_turns_with_the_event(events):
    some = events.slice(0, 2000)

    def points(table):
        found = psloc.locate(table)
        return np.column_stack([column(found, f"{axis}_mm") for axis in "xyz"])

    for matrix in KAPAE.symmetries()[[3, 4, 9, 14]]:
        image = pa.table(mirrored(one_chunk(some), KAPAE, matrix)).replace_schema_metadata(some.schema.metadata)
        # An event that is its own mirror image has no one frame.
        assert np.mean(abs(points(image) - points(some) @ matrix.T).max(axis=1) < 1e-3) > 0.93


@pytest.mark.parametrize("method", ["kmeans", "cnn", "posterior"])
def test_no_estimator_needs_the_truth(events, method):
    some = events.slice(0, 500)
    blind = psloc.locate(
        some.drop_columns([name for name in some.column_names if name.startswith("true_")]), method=method
    )
    assert blind.equals(psloc.locate(some, method=method).select(blind.column_names))


def relabelled(table, like):
    return table.replace_schema_metadata(like.schema.metadata)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"position": (2, 0, 0)}, "source moved"),
        ({"position": (0, 0, 0.5)}, "along z"),
        ({"source": "Na22"}, "isotope"),
    ],
)
def test_the_guard_stops_another_source(events, options, cause):
    other = psloc.digitize(psloc.simulate(**{"source": "F18"} | options, events=60_000, seed=1), seed=1)
    with pytest.raises(psloc.InputError, match=cause):
        psloc.locate(relabelled(other, events))
    assert len(psloc.locate(relabelled(other, events).slice(0, 99), check=False)) == 99


def test_the_guard_stops_a_wrong_calibration(events):
    hits, random = hits_of(events), np.random.default_rng(0)
    swapped = np.arange(392)
    swapped[[75, 76, 77]], swapped[[0, 1, 2]] = [0, 1, 2], [75, 76, 77]
    for changes, cause in (
        ({"energy_kev": 1.2 * hits.energy_kev}, "energy calibration"),
        ({"energy_kev": np.exp(random.normal(0, 0.25, 392))[hits.crystal] * hits.energy_kev}, "gains"),
        ({"z_mm": 0.1 * hits.z_mm}, "z calibration"),
        ({"crystal": swapped[hits.crystal]}, "map"),
    ):
        with pytest.raises(psloc.InputError, match=cause):
            psloc.locate(with_hits(events, **changes))


@pytest.mark.parametrize("decay", ["physical", "2gamma", "3gamma"])
@pytest.mark.parametrize("count", [3, 50, 400, 100_000])
def test_the_guard_passes_what_is_harmless(decay, count):
    detector = {
        "readout": {
            "threshold_kev": 30,
            "gain_spread": 0.03,
            "dead_crystals": [5, 75, 90, 105, 120],
            "energy_fwhm": 0.25,
        }
    }
    events = psloc.digitize(psloc.simulate("Na22", count, detector=detector, decay=decay, seed=count), seed=1)
    assert len(psloc.locate(events)) == len(events)


def test_where_no_model_fits_the_error_gives_the_command():
    events = psloc.digitize(psloc.simulate("Ga68", 500, position=(1, 0, 0), seed=1))
    with pytest.raises(
        psloc.InputError, match="psloc train --detector kapae --source Ga68 --position 1 0 0 --model posterior"
    ):
        psloc.locate(events)


def test_evaluate_compares_on_the_same_events(events):
    narrow, wide = (psloc.locate(events, method="kmeans", cut=cut) for cut in ("1sigma", "none"))
    rows = psloc.evaluate(narrow, wide.slice(1000))["rmse"]
    assert {row["events"] for row in rows} == {
        len(narrow)
        - 1000
        - narrow.slice(1000)["x_mm"].null_count
        - np.isnan(column(narrow.slice(1000), "true_x_mm"))[np.isfinite(column(narrow.slice(1000), "x_mm"))].sum()
    }
    squares = (column(wide, "x_mm") - column(wide, "true_x_mm")) ** 2 + (
        column(wide, "y_mm") - column(wide, "true_y_mm")
    ) ** 2
    squares, row = squares[np.isfinite(squares)] / 2, rmse(wide)
    assert row["rmse_mm"] == pytest.approx(np.sqrt(squares.mean()), rel=1e-5)
    assert row["error_mm"] == pytest.approx(squares.std() / np.sqrt(len(squares)) / 2 / row["rmse_mm"], rel=0.15)
