"""Other people's simulations."""

import json

import awkward
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from helpers import SHARED, assert_same_hits, column, hits_of, needs_shared, with_hits, write_root
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.core.columns import true_positions
from psloc.data import sorting
from psloc.ingest.joining import digest
from psloc.readout.topview import top_views

KAPAE = psloc.load_detector()


@pytest.fixture(scope="module")
def some(deposits):
    """Decays that leave something in the film and in the crystals, as only those show in a table of hits."""
    table = deposits.slice(0, 400)
    return table.filter((np.diff(hits_of(table).offsets) > 0) & (column(table, "trigger_kev") > 0))


@pytest.fixture(scope="module")
def steps(some):
    """Each hit as two steps, and one step in the film, in MeV, mm and ns, shuffled."""
    hits, event = hits_of(some), column(some, "event")
    x, y, _ = KAPAE.geometry.centre_mm[hits.crystal].T
    none = np.zeros(len(event))
    table = {
        "event": np.concatenate([event[hits.row]] * 2 + [event]).astype(np.int32),
        "energy": np.concatenate([hits.energy_kev / 4, 3 * hits.energy_kev / 4, column(some, "trigger_kev")]).astype(
            float
        )
        / 1e3,
        "x": np.concatenate([x + 3.75, x - 1, none]),
        "y": np.concatenate([y, y + 2, none]),
        "z": np.concatenate([hits.z_mm, hits.z_mm, none]),
    }
    table["time"] = 1e5 * table["event"] + 0.25
    order = np.random.default_rng(0).permutation(len(table["x"]))
    return {name: values[order] for name, values in table.items()}


def gate10(steps, **changes):
    names = {
        "event": "EventID",
        "energy": "TotalEnergyDeposit",
        "time": "GlobalTime",
        **{a: f"PostPosition_{a.upper()}" for a in "xyz"},
    }
    return {names[name]: values for name, values in (steps | changes).items() if values is not None}


def counts(table):
    found = psloc.info(table)["import"]
    assert found["read"] == found["used"] + sum(found["dropped"].values())
    return found


def assert_same_decays(found, expected):
    assert_same_hits(found, expected)
    np.testing.assert_allclose(column(found, "trigger_kev"), column(expected, "trigger_kev"), rtol=1e-5)


def test_gate_10_with_and_without_event_numbers(tmp_path, steps, some):
    numbered = psloc.read(write_root(tmp_path / "a:b.root", Hits=gate10(steps)), tmp_path / "out.parquet")
    assert_same_decays(pq.read_table(numbered), some)
    assert counts(numbered)["used"] == len(steps["x"])
    assert_same_decays(psloc.read(write_root(tmp_path / "b.root", Hits=gate10(steps, event=None))), some)


@pytest.mark.parametrize(("tree", "level"), [("Hits_crystal_run0", "deposits"), ("Singles", "events")])
def test_gate_9_counts_in_seconds(tmp_path, steps, some, tree, level):
    branches = {
        "eventID": steps["event"],
        "runID": 0 * steps["event"],
        "time": (steps["time"] + 3 * (steps["x"] != 0)) / 1e9,
    }
    names = ("edep", "pos") if level == "deposits" else ("energy", "globalPos")
    branches |= {names[0]: steps["energy"], "PDGEncoding": steps["event"]} | {
        names[1] + a.upper(): steps[a] for a in "xyz"
    }
    found = psloc.read(write_root(tmp_path / "gate.root", **{tree: branches}))
    assert psloc.info(found)["level"] == level
    assert_same_decays(found, some if level == "deposits" else some.filter(column(some, "trigger_kev") > 20))
    np.testing.assert_allclose(found["time_ns"].combine_chunks().flatten(), 3, atol=1e-3)


def test_times_far_from_zero_give_the_same_events_or_an_error(tmp_path, steps, some):
    def shifted(seconds, **changes):
        return psloc.read(
            write_root(tmp_path / "late.root", Hits=gate10(steps, time=steps["time"] + 1e9 * seconds, **changes))
        )

    assert_same_decays(shifted(2e6, event=None), some)
    with pytest.raises(psloc.InputError, match="cannot resolve a window"):
        shifted(1e8, event=None)
    numbered = shifted(1e8)
    assert_same_decays(numbered, some)
    assert "time_ns" not in numbered.column_names


def test_only_the_newest_cycle_is_read(tmp_path, steps, some):
    path = write_root(tmp_path / "cycles.root", Hits=gate10({name: values[:50] for name, values in steps.items()}))
    with uproot.update(path) as file:
        file.mktree("Hits", {name: values.dtype for name, values in gate10(steps).items()}).extend(gate10(steps))
    assert uproot.open(path).keys() == ["Hits;1", "Hits;2"]
    assert_same_decays(psloc.read(path), some)


def test_a_tree_with_no_rows(tmp_path, steps):
    with pytest.raises(psloc.InputError, match="has no rows"):
        psloc.read(
            write_root(tmp_path / "none.root", Hits=gate10({name: values[:0] for name, values in steps.items()}))
        )


def test_crystals_and_film_in_trees_or_files_of_their_own(tmp_path, steps, some):
    film, bars = (
        gate10({name: values[chosen] for name, values in steps.items()})
        for chosen in (steps["x"] == 0, steps["x"] != 0)
    )
    assert_same_decays(psloc.read(write_root(tmp_path / "both.root", Hits_film=film, Hits_bars=bars)), some)
    files = [write_root(tmp_path / "film.root", Hits=film), write_root(tmp_path / "bars.root", Hits=bars)]
    assert_same_decays(psloc.read(files, same_run=True), some)
    with pytest.raises(psloc.InputError, match=r"only the film .* --same-run"):
        psloc.read(files)
    assert psloc.info(psloc.read(files[1]))["unmeasured"] == ["trigger_kev"]


def test_hits_in_no_crystal_are_counted_and_many_are_an_error(tmp_path, steps):
    x = steps["x"].copy()
    x[np.flatnonzero(x)[:5]] = 15.3
    assert counts(psloc.read(write_root(tmp_path / "a.root", Hits=gate10(steps, x=x))))["dropped"] == {
        "in no crystal (wrap, aerogel or gas)": 5
    }
    with pytest.raises(psloc.InputError, match="falls in no crystal"):
        psloc.read(write_root(tmp_path / "b.root", Hits=gate10(steps, x=10 * x)))


G4_COLUMNS = {"energy": "Edep:MeV", "event": "id", **{axis: f"{axis}:mm" for axis in "xyz"}}


def test_geant4_threads_whose_numbers_both_start_at_zero(tmp_path, steps, some):
    head = "#class tools::wcsv::ntuple\n#title Hits\n#separator 44\n#vector_separator 59\n#column int id\n"
    head += "".join(f"#column double {name}\n" for name in ("Edep", *"xyz"))
    files = [tmp_path / f"nt_t{thread}.csv" for thread in (0, 1)]
    for path in files:
        np.savetxt(
            path,
            np.column_stack([steps[name] for name in ("event", "energy", *"xyz")]),
            "%.10g",
            ",",
            header=head.strip(),
            comments="",
        )
    with pytest.raises(psloc.InputError, match="nothing says the unit of Edep"):
        psloc.read(files, columns={"event": "id"})
    truth = some.select(["event", "true_x_mm", "true_y_mm", "true_z_mm"]).rename_columns(
        ["id", "true_x_mm", "true_y_mm", "true_z_mm"]
    )
    with pytest.raises(psloc.InputError, match="one --truth for each file"):
        psloc.read(files, columns=G4_COLUMNS, truth=truth)
    found = psloc.read(files, columns=G4_COLUMNS, truth=[truth, truth])
    assert len(set(column(found, "event"))) == 2 * len(some)
    assert any("count twice" in note for note in counts(found)["notes"])
    assert_same_decays(found, pa.concat_tables([some, some]))
    np.testing.assert_array_equal(true_positions(found), np.tile(true_positions(some), (2, 1)))


def test_ntuples_with_a_list_of_hits_in_each_row(tmp_path, some):
    lists = {"crystal": some["crystal"], "E": some["energy_kev"], "z": some["z_mm"]}
    branches = {"evt": column(some, "event")} | {
        name: awkward.Array(values.to_pylist()) for name, values in lists.items()
    }
    columns = ["energy=E:keV", "z=z:mm"]
    assert_same_hits(psloc.read(write_root(tmp_path / "nt.root", nt=branches), columns=columns), some)
    head = "#class tools::wcsv::ntuple\n#separator 44\n#vector_separator 59\n#column int evt\n"
    head += "".join(f"#column double[] {name}\n" for name in lists)
    rows = zip(column(some, "event"), *(values.to_pylist() for values in lists.values()), strict=True)
    (tmp_path / "nt.csv").write_text(
        head + "".join(f"{n},{','.join(';'.join(map(str, v)) for v in row)}\n" for n, *row in rows)
    )
    assert_same_hits(psloc.read(tmp_path / "nt.csv", columns=columns), some)


def test_arrays_as_the_paper_used(tmp_path, events):
    some = events.slice(0, 5000)
    images, truth = top_views(hits_of(some), KAPAE), true_positions(some)[:, :2]
    np.savez_compressed(tmp_path / "paper.npz", images=images / 1e3, xy=truth)
    np.save(tmp_path / "paper.npy", np.asfortranarray(images))
    with pytest.raises(psloc.InputError, match="unit"):
        psloc.read(tmp_path / "paper.npy")
    np.testing.assert_array_equal(
        top_views(hits_of(psloc.read(tmp_path / "paper.npy", columns=["energy=keV"])), KAPAE), images
    )
    found = psloc.read(tmp_path / "paper.npz", source="F18", columns=["energy=MeV", "true_x=xy:mm"])
    scores = [psloc.evaluate(psloc.locate(table, method="cnn"))["rmse"][1]["rmse_mm"] for table in (found, some)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)
    with pytest.raises(psloc.InputError, match="z_mm was not measured"):
        psloc.locate(found)
    np.save(tmp_path / "objects.npy", np.empty((1, 14, 14), object))
    with pytest.raises(psloc.InputError, match="not numbers"):
        psloc.read(tmp_path / "objects.npy", columns=["energy=keV"])


def test_lengths_in_the_wrong_unit_are_refused(some):
    bare = some.replace_schema_metadata()
    far = bare.set_column(bare.column_names.index("true_x_mm"), "true_x_mm", pa.array(1e3 * column(some, "true_x_mm")))
    for table, cause in ((with_hits(bare, z_mm=10 * hits_of(some).z_mm), "beyond the ends"), (far, "far outside")):
        with pytest.raises(psloc.InputError, match=cause):
            psloc.read(table)


def test_tables_with_our_columns(some):
    bare = some.replace_schema_metadata().append_column("note", pa.array(["a"] * len(some)))
    wide = bare.select(["event", "crystal", "energy_kev", "z_mm", "trigger_kev", "note"])
    wide = wide.set_column(1, "crystal", wide["crystal"].cast(pa.large_list(pa.int64())))
    found = psloc.read([bare, wide], source="F18")
    assert len(set(column(found, "event"))) == len(found) == 2 * len(some)
    assert found.slice(0, len(some)).equals(bare)
    assert found.slice(len(some))["true_x_mm"].null_count == len(some)
    assert "note" in psloc.digitize(found).column_names
    interleaved = psloc.read([bare.take(np.arange(start, len(some), 2)) for start in (0, 1)])
    assert sorted(column(interleaved, "event")) == list(column(some, "event"))
    with pytest.raises(psloc.InputError, match="more than once"):
        psloc.read(pa.concat_tables([bare, bare]))


def test_the_digest_does_not_depend_on_the_type_of_crystal():
    narrow, wide = (
        pa.record_batch({"crystal": pa.array([[3, 90]], pa.list_(kind))}) for kind in (pa.int16(), pa.int32())
    )
    assert digest(narrow) == digest(wide) != digest(pa.record_batch({"crystal": [[3, 91]]}))


def test_the_way_out(tmp_path, events):
    some = events.slice(0, 3000)
    back = psloc.read(psloc.export(some, tmp_path / "events.csv"), level="events")
    assert_same_decays(back, some)
    np.testing.assert_allclose(true_positions(back), true_positions(some), rtol=1e-6)
    positions = psloc.locate(some, regions=True)
    with uproot.open(psloc.export(some, tmp_path / "events.root")) as file:
        assert file["events"].classname == "TTree"
        assert file["events"]["energy_kev"].array().tolist() == some["energy_kev"].to_pylist()
        assert json.loads(file["psloc"])["source"]["nuclide"] == "F18"
    with uproot.open(psloc.export(positions, tmp_path / "positions.root")) as file:
        np.testing.assert_array_equal(file["positions"]["x_mm"].array(library="np"), column(positions, "x_mm"))
    text = psloc.export(
        positions.append_column("note", pa.array(["=1+1"] * 3000)), tmp_path / "positions.csv"
    ).read_text()
    assert len(text.splitlines()) == 3001
    assert "=1+1" not in text


@given(st.lists(st.lists(st.integers(-50, 50), max_size=60), max_size=8))
def test_sorting_through_a_scratch_file(blocks):
    rows = [np.array([(key, 0) for key in block], [("key", np.int64), ("other", np.int64)]) for block in blocks]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorting, "RUN_ROWS", 32)
        patch.setattr(sorting, "STRIDE", 4)
        ordered = sorting.Sorted(rows, None)
        slabs = [slab["key"].tolist() for slab in ordered]
        ordered.close()
    assert [key for slab in slabs for key in slab] == sorted(key for block in blocks for key in block)
    assert sum(len(set(slab)) for slab in slabs) == len({key for block in blocks for key in block})


@needs_shared
@pytest.mark.parametrize(
    ("name", "table", "rows"),
    [
        ("geant4_analysis.root", "HitStrips", 4808),
        ("geant4_nt_t0.csv", "Gap2_TrackCounter2", 2),
        ("gate10_hits.root", "Hits_crystal", 712),
        ("gate10_singles.root", "Singles", 322),
        ("compass_v2_waveforms.BIN", "singles", 102),
        ("petsys_singles.ldat", "singles", 20),
    ],
)
def test_files_from_real_tools(name, table, rows):
    assert psloc.info(SHARED / "samples" / name)["tables"][table] == rows


def test_an_empty_name_is_no_detector():
    with pytest.raises(psloc.InputError, match=r"the detector '' is neither a file nor a preset \(.*kapae, "):
        psloc.read(pa.table({"event": [1], "crystal": [3], "energy_kev": [511.0]}), detector="")
