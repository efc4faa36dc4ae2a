import json
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from helpers import SHARED, assert_mean, hits_of, needs_shared, one_chunk
from scipy.stats import exponnorm

import psloc
from psloc.analyses.positronium.lifetime.channels import find_faulty
from psloc.analyses.positronium.lifetime.events import fit_events, time_edges
from psloc.analyses.positronium.lifetime.model import Binned, LifetimeModel, Parameters, curve
from psloc.core.errors import FitError, InputError
from psloc.ingest.formats.spectra import read_spectra

SAMPLES = SHARED / "samples"
TWO = {0.3: 0.7, 2.0: 0.3}
THREE = {0.16: 0.5, 0.4: 0.35, 2.0: 0.15}
SKEWED = ((0.22, 0, 0.8), (0.35, 0.04, 0.2))


def histogram(total, components=TWO, gaussians=((0.25, 0, 1),), zero_ns=8, background=0.05, seed=1):
    """4096 channels of 10 ps. Each Gaussian is a FWHM, a shift and a weight."""
    edges = 0.01 * np.arange(4097)
    shape = sum(
        intensity * weight * np.diff(exponnorm.cdf(edges, 2.3548 * lifetime / fwhm, zero_ns + shift, fwhm / 2.3548))
        for lifetime, intensity in components.items()
        for fwhm, shift, weight in gaussians
    )
    return np.random.default_rng(seed).poisson(total * (shape.clip(0) + background / 4096))


def fit(counts, **options):
    return psloc.lifetime(counts, channel_ps=10, **options)


def pulls(results, truth):
    return [
        (one[key] - value) / one[f"{key}_error"]
        for one, pair in zip(results["components"], truth.items(), strict=True)
        for key, value in zip(("lifetime_ns", "intensity"), pair, strict=True)
    ]


def assert_found(results, truth):
    assert np.abs(pulls(results, truth)).max() < 4
    assert all(one["lifetime_ns_error"] < 0.1 * one["lifetime_ns"] for one in results["components"])
    assert sum(one["intensity"] for one in results["components"]) == pytest.approx(1)


def with_times(events, change):
    """The events with each hit's time replaced by `change(time, hits)`."""
    lists = one_chunk(events)["time_ns"]
    time = change(lists.flatten().to_numpy(), hits_of(events)).astype(np.float32)
    place = events.schema.get_field_index("time_ns")
    return events.set_column(place, events.field(place), pa.ListArray.from_arrays(lists.offsets, time))


def test_the_curve_has_the_slopes_that_it_states():
    data = Binned(np.linspace(-1, 6, 60), np.zeros(59), 0, 0.1, (0.9, 1.3), (0.4, 0.6))
    model = LifetimeModel(prompt=True, source=((0.38, 0.12),))
    values = Parameters(*map(np.array, ([5.0], [200.0], [900.0, 300], [-1.5, 0.6], [0, 0.05], [-2.2, -1.8], [0, -1.0])))
    for slope, step in zip(curve(data, model, values).slopes.T, 1e-6 * np.eye(len(values.vector)), strict=True):
        above, below = (curve(data, model, values.of(values.vector + sign * step)).expected for sign in (1, -1))
        np.testing.assert_allclose(slope, (above - below) / 2e-6, rtol=1e-4, atol=1e-5)


def test_it_finds_the_components_and_the_gaussians_by_itself():
    counts = histogram(1e8, THREE, SKEWED)
    results = fit(counts)
    assert_found(results, THREE)
    assert [one["fwhm_ns"] for one in results["gaussians"]] == pytest.approx([0.22, 0.35], rel=0.03)
    assert results["mean_lifetime_ns"] == pytest.approx(0.52, abs=4 * results["mean_lifetime_ns_error"])
    assert results["prompt_share"] == 0
    first, last = results["range"]
    assert results["counts"] == counts[first : last + 1].tolist()
    np.testing.assert_allclose(np.add(results["curve"], results["residuals"]), results["counts"])
    assert np.std(results["pulls"]) == pytest.approx(1, abs=0.05)
    json.dumps(results, allow_nan=False)


def test_the_result_is_typed_and_shows_its_table_and_spectrum():
    result = pickle.loads(pickle.dumps(fit(histogram(1e5), components=2, gaussians=1)))
    short, long = result.components
    assert (long.lifetime_ns, long.units["lifetime_ns"]) == (result["components"][1]["lifetime_ns"], "ns")
    assert short.intensity == pytest.approx(0.7, abs=4 * short.intensity_error)
    assert result.remarks is result["notes"]
    assert repr(result) == f"Lifetimes({', '.join(row['Lifetime'] for row in result.table())})"
    assert str(result).split()[:4] == ["Component", "Lifetime", "Intensity", "(%)"]
    assert all(text in result._repr_html_() for text in ("<th>Lifetime", "can&#x27;t be told", "<img"))
    curve_drawn = next(line for line in result.figure().axes[1].lines if line.get_label() == "fit")
    assert curve_drawn.get_ydata().max() == pytest.approx(max(result.curve), rel=0.05)


def test_a_histogram_is_fitted_and_printed_without_the_heavy_libraries(tmp_path):
    np.savetxt(tmp_path / "spectrum.txt", histogram(1e4), fmt="%d")
    code = "import sys, psloc; str(psloc.lifetime('spectrum.txt', channel_ps=10, components=2, gaussians=1));"
    code += "assert not {'matplotlib', 'numba', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_errors_cover_and_sparse_channels_have_a_deviance_near_one():
    fits = [fit(histogram(2e4, seed=seed), components=2, gaussians=1) for seed in range(30)]
    for found in np.array([pulls(results, TWO) for results in fits]).T:
        assert_mean(found, 0)
        assert_mean(found**2, 1)
    assert_mean([results["deviance"] / results["degrees_of_freedom"] for results in fits], 1)


def test_a_misfit_is_judged_by_its_size():
    uneven = 1 + 0.01 * np.random.default_rng(2).normal(size=4096) + 0.01 * (-1) ** np.arange(4096)
    results = fit((histogram(1e8) * uneven).round(), components=2)
    assert results["deviance"] > 3 * results["degrees_of_freedom"]
    assert [one["lifetime_ns"] for one in results["components"]] == pytest.approx(list(TWO), rel=0.01)
    assert "misses the spectrum" in results["notes"][0]


def test_the_range_stays_clear_of_dead_edges_and_false_peaks():
    channel = np.arange(4096)
    live = np.clip((channel - 100) / 200, 0, 1) * np.clip((3900 - channel) / 300, 0, 1)
    counts = np.random.default_rng(3).binomial(histogram(3e6), live)
    counts[[0, -1]] = 10**6
    results = fit(counts, components=2)
    assert_found(results, TWO)
    assert 270 < results["range"][0] < 600
    assert 3000 < results["range"][1] < 3650

    counts = histogram(3e6) + histogram(3e4, {0.2: 1}, zero_ns=16, background=0)
    assert_found(fit(counts, components=2), TWO)
    assert_found(fit(counts, components=2, range=(700, 1500)), TWO)
    with pytest.raises(FitError, match="misses the spectrum"):
        fit(counts, components=2, range=(700, 1900))


@pytest.mark.parametrize("span", [None, (500, 3000)])
def test_dead_and_spiking_channels_are_left_out_and_named(span):
    counts = histogram(3e6)
    factors = {795: 0, 812: 1.5, 870: 0.5, 950: 40, 951: 50, 952: 30, 1000: 0, 2500: 1e6}
    factors |= dict.fromkeys(range(1100, 1130), 0)
    counts[list(factors)] = counts[list(factors)] * np.array(list(factors.values()))
    results = fit(counts, range=span)
    assert_found(results, TWO)
    assert (results["range"], results["faulty_channels"]) == (list(span or (0, 4095)), sorted(factors))
    assert "795, 812, 870, 950 to 952, 1000, 1100 to 1129, 2500." in results["notes"][0]
    assert results["deviance"] == pytest.approx(results["degrees_of_freedom"], rel=0.1)


@pytest.mark.parametrize("summed", [1, 4, 16, 64])
@pytest.mark.parametrize("total", [1e3, 1e5, 1e8])
def test_sound_channels_are_not_faulty(total, summed):
    for components in (TWO, {0.11: 1}):
        assert not find_faulty(histogram(total, components).reshape(-1, summed).sum(axis=1)).any()


def test_a_range_that_cuts_off_the_tail_is_no_answer(tmp_path):
    counts = histogram(3e6) + histogram(3e4, {0.2: 1}, zero_ns=11, background=0)
    with pytest.raises(FitError, match="tail is still above the background, since the counts rise") as failure:
        fit(counts, output=tmp_path / "report")
    assert not failure.value.results["converged"]
    assert "to 4095: the counts rise there, as at a false peak" in (tmp_path / "report/report.html").read_text()
    assert "ends before the tail does" in fit(counts, components=2, range=(500, 1050))["notes"][0]


def test_a_resolution_from_a_reference_can_be_held():
    held = dict(zip(("fwhm_ns", "shift_ns", "weight"), zip(*SKEWED, strict=True), strict=True))
    results = fit(histogram(1e7, THREE, SKEWED), components=3, fix=held)
    assert_found(results, THREE)
    main, wing = results["gaussians"]
    assert [wing["fwhm_ns"], wing["shift_ns"] - main["shift_ns"], wing["weight"]] == pytest.approx(SKEWED[1])
    assert abs(results["zero_ns"] - 8.008) < 4 * results["zero_ns_error"] < 0.001


def test_a_component_without_intensity_gets_a_note():
    results = fit(histogram(1e6), gaussians=1, fix={"lifetime_ns": [*TWO, 8]}, components=3)
    assert [note[:46] for note in results["notes"] if "zero" in note] == [
        "The intensity at 8 ns is compatible with zero:"
    ]


def test_time_may_run_backwards():
    results = fit(histogram(1e6)[::-1], components=2, range=(1000, 3500))
    assert_found(results, TWO)
    assert results["range"] == [1000, 3500]


def test_the_source_is_left_out_and_values_can_be_fixed():
    counts = histogram(1e6, {0.218: 0.88 * 0.9, 1.8: 0.88 * 0.1, 0.38: 0.12})
    assert_found(fit(counts, components=2, source_components=[(0.38, 0.12)]), {0.218: 0.9, 1.8: 0.1})
    fixed = {"lifetime_ns": [0.38, 1.8], "fwhm_ns": 0.25, "background_per_ns": 5e4 / 40.96}
    results = fit(counts, components=3, fix=fixed)
    free, source, long = results["components"]
    assert free["lifetime_ns"] == pytest.approx(0.218, abs=4 * free["lifetime_ns_error"])
    assert source["intensity"] == pytest.approx(0.12, abs=4 * source["intensity_error"])
    assert [source["lifetime_ns"], long["lifetime_ns"], results["fwhm_ns"]] == pytest.approx([0.38, 1.8, 0.25])
    assert source["lifetime_ns_error"] == results["fwhm_ns_error"] == results["background_per_ns_error"] == 0


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (histogram(1e6), {"components": 1}, "misses the spectrum"),
        (histogram(1e6), {"components": 4}, "fewer --components"),
        (histogram(1e6, {0.3: 0.5, 0.36: 0.5}), {"components": 2}, "told apart|no valid error"),
        (histogram(1e6, {0.001: 1}), {"components": 1}, "no tail"),
        (histogram(1e6), {"components": 2, "range": (900, 4000)}, "rising edge"),
        (np.random.default_rng(0).poisson(50, 4096), {"components": 1}, "flat background"),
    ],
)
def test_a_failed_fit_is_no_answer(counts, options, message):
    with pytest.raises(FitError, match=message) as failure:
        fit(counts, **options)
    assert not failure.value.results["converged"]
    assert repr(failure.value.results).startswith("Lifetimes(failed, ")
    assert "must not be quoted" in str(failure.value.results)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channel_ps": None}, "--channel-ps"),
        ({"channel_ps": -5}, "channel width"),
        ({"channel_ps": 0.01, "components": 2}, "no spectrometer has"),
        ({"channel_ps": 10_000, "components": 2}, "no spectrometer has"),
        ({"fix": {"fwhm_ns": [0.2, 0.3], "weight": 1}}, "every Gaussian"),
        ({"range": (10, 5000)}, "0 to 4095"),
        ({"range": 10}, "range must be a list"),
        ({"range": [10]}, "two numbers"),
        ({"fix": {"tau": 1}}, "lifetime_ns"),
        ({"fix": {"lifetime_ns": [1, 2]}, "components": 1}, "more lifetimes"),
        ({"source_components": [(0.38, 12)]}, "from 0 to 1"),
        ({"events": histogram(1e4) / 3}, "whole numbers"),
        ({"events": np.ones((2, 100))}, "one row"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        psloc.lifetime(**{"events": histogram(1e4), "channel_ps": 10} | options)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frame_or_a_series_is_a_spectrum(library):
    frames, counts = pytest.importorskip(library), histogram(1e5)
    frame = frames.DataFrame({"Time (ns)": 0.01 * np.arange(4096), "counts": counts, "sample": ["PC"] * 4096})
    options = {"components": 2, "gaussians": 1}
    expected = fit(counts, **options)["components"]
    assert psloc.lifetime(frame, **options)["components"] == fit(frame["counts"], **options)["components"] == expected


def test_several_counts_to_a_line_are_told_from_spectra_side_by_side(tmp_path):
    path, counts = tmp_path / "spectrum.dat", histogram(1e6)[:4093]
    path.write_text("PC 295 K\n" + "\n".join(" ".join(map(str, counts[n : n + 8])) for n in range(0, 4093, 8)))
    assert read_spectra(path).curves[0].counts.tolist() == counts.tolist()
    for columns in ([counts] * 4, [np.arange(4093), counts, np.sqrt(counts)]):
        np.savetxt(path, np.transpose(columns), fmt="%d")
        with pytest.raises(InputError, match="no header"):
            read_spectra(path)


def test_the_command_prints_and_reports_and_a_failure_exits(cli, tmp_path):
    np.savetxt("spectrum.txt", np.c_[np.arange(1, 4097), histogram(1e6)], fmt="%d")
    command = "lifetime spectrum.txt --channel-ps 10 --range 1 4096 --components"
    printed = cli(f"{command} 2 --fix lifetime_ns=2 --source-component 0.3:0.1")
    assert " ps " in printed.splitlines()[1]
    assert "2 ns, fixed" in printed
    assert "source's own 10%" in printed
    assert_found(json.loads(cli(f"{command} 2 --json")), TWO)
    assert "lifetime_ns" not in cli(f"{command} 1 --json -o report", 1)
    assert "Failed fit: Lifetime spectrum" in (tmp_path / "report/report.html").read_text()
    assert json.loads((tmp_path / "report/results.json").read_text())["failures"]


def test_every_option_reaches_the_fit_from_the_command_line(cli):
    np.savetxt("spectrum.txt", histogram(1e6, {0.3: 0.63, 2.0: 0.27, 0.38: 0.08, 1.0: 0.02}), fmt="%d")
    command = "lifetime spectrum.txt --channel-ps 10 --curve 0 --threads 1 --range 500 3000 --gaussians 1 --json"
    fixed = "--fix lifetime_ns=0.3 --fix lifetime_ns=2 --fix fwhm_ns=0.25 --fix background_per_ns=1220"
    results = json.loads(cli(f"{command} {fixed} --source-component 0.38:0.08 --source-component 1:0.02"))
    assert [one["lifetime_ns"] for one in results["components"]] == pytest.approx(list(TWO))
    assert results["components"][0]["intensity"] == pytest.approx(0.7, abs=0.005)
    assert [results["fwhm_ns"], results["background_per_ns"], *results["range"]] == pytest.approx(
        [0.25, 1220, 500, 3000]
    )
    for wrong in ("--fix 0.3", "--fix lifetime_ns=0,3", "--source-component 0.38", "--source-component 0.38:12%"):
        assert "is written as in" in cli(f"{command} {wrong}", 1)


def test_the_lifetimes_of_events_come_back(aerogel_events, tmp_path):
    results = psloc.lifetime(aerogel_events, tmp_path / "report.html")
    short, long = results["components"]
    assert results["converged"]
    assert abs(long["lifetime_ns"] - 130) < 4 * long["lifetime_ns_error"] < 8
    assert abs(short["lifetime_ns"] - 1.7) < 4 * short["lifetime_ns_error"]
    assert results["sigma_ns"] == pytest.approx(2, abs=0.06)
    assert results["prompt_share"] + short["share"] + long["share"] == pytest.approx(1, abs=1e-3)
    (lumped,) = psloc.lifetime(aerogel_events, components=1)["components"]
    assert lumped["lifetime_ns"] == pytest.approx(130, rel=0.05)


@pytest.mark.parametrize("window_ns", [1000, 300])
def test_the_fit_of_events_finds_a_background_a_shifted_zero_and_where_times_stop(window_ns):
    random, edges = np.random.default_rng(0), time_edges(1, -50, 1000)
    delay = np.concatenate([np.zeros(50_000), random.exponential(60, 20_000)])
    time = np.append(3 + delay + random.normal(0, np.sqrt(511 / 525), len(delay)), random.uniform(-50, 1000, 10_500))
    counts = np.zeros((8, len(edges) - 1))
    counts[5] = np.histogram(time[time < window_ns], edges)[0]
    results = fit_events(counts, edges, 1.3, LifetimeModel(1, prompt=True))
    assert 0.9 * window_ns < results["edges_ns"][-1] < window_ns + 1e-6
    for values, key, truth, precision in (
        (results["components"][0], "lifetime_ns", 60, 0.1),
        (results, "background_per_ns", 10, 0.1 if window_ns == 1000 else 0.2),
        (results, "zero_ns", 3, 0.1),
        (results, "sigma_ns", 1, 0.1),
    ):
        assert abs(values[key] - truth) < 4 * values[f"{key}_error"] < precision * truth


def test_events_need_times(events):
    with pytest.raises(InputError, match="has no times"):
        psloc.lifetime(events)


def test_a_fast_detector_has_a_prompt_peak_only_with_a_nuclear_photon():
    fast = psloc.load_detector("kapae").with_readout(time_sigma_ns=0.1)
    for nuclide, has_one in (("F18", False), ("Na22", True)):
        results = psloc.lifetime(psloc.digitize(psloc.simulate(nuclide, 30_000, seed=1), detector=fast, seed=1))
        assert results.has_prompt_peak == has_one
        assert (results.prompt_share > 0.05 or "prompt peak can't be told" in str(results)) == has_one
        in_solids = results.components[1]
        assert abs(in_solids.lifetime_ns - 1.67) < 4 * in_solids.lifetime_ns_error < 0.4
        assert in_solids.intensity_error < 0.03


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda time, hits: time + 10 * (hits.crystal % 2), "misses the spectrum"),
        (lambda time, hits: np.random.default_rng(0).uniform(-50, 1000, len(time)), "random coincidences"),
    ],
)
def test_events_with_unaligned_or_random_times_are_refused(aerogel_events, change, message):
    with pytest.raises(FitError, match=message):
        psloc.lifetime(with_times(aerogel_events, change), components=2)


@needs_shared
def test_the_published_fit_of_a_test_spectrum():
    results = psloc.lifetime(SAMPLES / "lifetime_test_5ps.dat", channel_ps=5, components=3)
    for one, (ps, error) in zip(results["components"], ((159.9, 0.5), (386.8, 5.9), (3603, 8)), strict=True):
        assert 1e3 * one["lifetime_ns"] == pytest.approx(ps, abs=2 * error)
        assert 1e3 * one["lifetime_ns_error"] == pytest.approx(error, rel=0.1)


@needs_shared
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lt.txt", {"components": 2}),
        ("maestro.Spe", {"channel_ps": 6.186, "source_components": [(0.38, 0.12)]}),
        ("hydraharp.dat", {}),
    ],
)
def test_measured_silicon(name, options):
    results = psloc.lifetime(SAMPLES / f"lifetime_silicon_{name}", **options)
    assert results["components"][0]["lifetime_ns"] == pytest.approx(0.218, abs=0.01)


@needs_shared
def test_a_measured_false_peak_is_not_taken_for_spikes():
    with pytest.raises(FitError, match="misses the spectrum"):
        psloc.lifetime(SAMPLES / "lifetime_silicon_hydraharp.dat", range=(0, 900), components=2, gaussians=1)


@needs_shared
def test_measured_alumina_and_a_spectrum_of_energies():
    results = psloc.lifetime(SAMPLES / "lifetime_alumina_lt.Spe", components=4)
    assert 20 < results["components"][-1]["lifetime_ns"] < 100
    assert results["deviance"] < 1.05 * results["degrees_of_freedom"]
    with pytest.raises(FitError, match="is this a lifetime spectrum"):
        psloc.lifetime(SAMPLES / "na22_nai_clipped.txt", channel_ps=5, components=1)
