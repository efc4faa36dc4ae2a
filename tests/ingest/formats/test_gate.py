"""GATE's trees, arrays and ASCII files. The layouts are those that GATE's source writes."""

import numpy as np
import pytest
from helpers import SHARED, dropped, needs_shared, sums, write_root

import psloc

# Three decays, each with a hit in the crystals 107 and 88.
EVENT = np.arange(3, dtype=np.int32).repeat(2)
X, Y, Z = np.tile([[19.0, -19.0], [4.0, -4.0], [30.0, -12.5]], 3)
MEV = np.tile([0.511, 0.34], 3)
NS = 1e6 * (EVENT + 1) + np.tile([0, 2.0], 3)


def gate9(energy="edep", place="pos", **changes):
    table = {"runID": 0 * EVENT, "eventID": EVENT, "time": NS / 1e9, energy: MEV.astype(np.float32)}
    table |= {f"{place}X": X, f"{place}Y": Y, f"{place}Z": Z, "crystalID": 0 * EVENT}
    return table | ({"PDGEncoding": 0 * EVENT + 22} if energy == "edep" else {}) | changes


def gate10(**changes):
    table = {"EventID": EVENT, "GlobalTime": NS, "TotalEnergyDeposit": MEV}
    return table | {"PostPosition_X": X, "PostPosition_Y": Y, "PostPosition_Z": Z} | changes


SINGLES = gate9("energy", "globalPos")


def coincidences(singles, name="{}{}".format):
    """GATE 9 gives a pair one run number."""
    halves = {name(key, n + 1): values[n::2] for key, values in singles.items() if key != "runID" for n in (0, 1)}
    return halves | ({"runID": singles["runID"][::2]} if "runID" in singles else {})


def saved(path, table):
    if path.suffix == ".root":
        return write_root(path, tree=table)
    words = {"comptVolName": np.full(len(table["runID"]), b"NULL", "S32")}
    np.save(path, np.rec.fromarrays(list((table | words).values()), names=list(table | words)))
    return path


def assert_the_decays(found, level):
    assert psloc.info(found)["level"] == level
    assert found["crystal"].to_pylist() == [[88, 107]] * 3
    for name, values in (("energy_kev", [340, 511]), ("z_mm", [-12.5, 30]), ("time_ns", [2, 0])):
        np.testing.assert_allclose(found[name].to_pylist(), [values] * 3, atol=1e-3)


@pytest.mark.parametrize("ending", [".root", ".npy"])
@pytest.mark.parametrize(
    ("table", "level"), [(gate9(), "deposits"), (SINGLES, "events"), (coincidences(SINGLES), "events")]
)
def test_gate_9_in_trees_and_arrays(tmp_path, ending, table, level):
    assert_the_decays(psloc.read(saved(tmp_path / f"gate{ending}", table)), level)


@pytest.mark.parametrize(
    "name", ["{}{}".format, lambda key, n: key.replace("_", f"{n}_") if "_" in key else f"{key}{n}"]
)
def test_each_coincidence_is_an_event_even_of_two_decays(tmp_path, name):
    path = write_root(tmp_path / "pairs.root", Coincidences=coincidences(gate10(EventID=np.arange(6)), name))
    found = psloc.read(path, detector="kapae-pet", columns=["energy=TotalEnergyDeposit1:MeV", "event=EventID1"])
    assert sums(found) == [851] * 3
    found = psloc.read(path)
    assert_the_decays(found, "events")
    assert found["time_ps"].to_pylist() == [10**9, 2 * 10**9, 3 * 10**9]


def test_coincidences_from_a_ring(tmp_path):
    path = saved(tmp_path / "ring.root", coincidences(SINGLES | {"globalPosX": 20 * X}))
    assert psloc.info(path)["tables"] == {"tree": 3}
    with pytest.raises(psloc.InputError, match=r"'kapae' does not fit.*380 mm.*ring"):
        psloc.read(path)


def test_the_stages_of_a_chain_are_never_summed(tmp_path):
    blurred = gate10(TotalEnergyDeposit=1.03 * MEV)
    chain = write_root(tmp_path / "chain.root", peak=blurred, Singles=blurred, Hits=gate10(), adder=gate10())
    assert_the_decays(psloc.read(chain), "deposits")
    assert sums(psloc.read(chain, tables="singles")) == [877] * 3
    with pytest.raises(psloc.InputError, match="hold the same hits"):
        psloc.read(chain, tables=["Hits", "peak"])
    for names in (("a", "b"), ("Hits", "HitsAdder"), ("Singles", "peak")):
        with pytest.raises(psloc.InputError, match="choose with --table"):
            psloc.read(write_root(tmp_path / "two.root", **dict.fromkeys(names, gate10())))
    with pytest.raises(psloc.InputError, match="stages of one digitiser"):
        psloc.read([saved(tmp_path / "hits.npy", gate9()), saved(tmp_path / "singles.npy", SINGLES)])


def test_volumes_add_up_whatever_their_names(tmp_path):
    left, right = ({key: values[n::2] for key, values in gate10().items()} for n in (0, 1))
    assert_the_decays(psloc.read(write_root(tmp_path / "a.root", a=left, Hits=right, Singles=right)), "deposits")


def test_a_tree_with_no_rows_is_passed_over(tmp_path):
    empty = {key: values[:0] for key, values in gate9().items()}
    assert_the_decays(psloc.read(write_root(tmp_path / "a.root", Hits=empty, Singles=SINGLES)), "events")


def test_runs_and_threads_that_share_numbers(tmp_path):
    twice = {key: np.tile(values, 2) for key, values in gate10().items()}
    for changes in ({"GlobalTime": np.append(NS, NS + 1e9)}, {"ThreadID": np.repeat([0, 1], 6)}):
        assert sums(psloc.read(write_root(tmp_path / "a.root", Hits=twice | changes))) == [851] * 6


@pytest.mark.parametrize(
    ("table", "changes", "reason"),
    [
        (SINGLES, {"eventID": -2}, "noise"),
        (SINGLES, {"energy": -0.002}, "negative"),
        (gate9(), {"PDGEncoding": -22, "edep": 3e-6}, "optical"),
        (gate9(), {"PDGEncoding": 0, "edep": 3e-6}, "optical"),
        (
            gate10(ParticleName=np.array(["gamma"] * 6)),
            {"ParticleName": "opticalphoton", "TotalEnergyDeposit": 3e-6},
            "optical",
        ),
    ],
)
def test_rows_that_are_no_deposits_are_counted(tmp_path, table, changes, reason):
    more = {key: np.append(values, [changes[key]] * 6 if key in changes else values) for key, values in table.items()}
    found = psloc.read(saved(tmp_path / "a.npy", {"runID": np.zeros(12, int)} | more))
    assert sums(found) == [851] * 3
    assert [(reason in text, rows) for text, rows in dropped(found).items()] == [(True, 6)]


@pytest.mark.parametrize("ending", [".root", ".npy"])
def test_a_file_that_was_not_closed(tmp_path, ending):
    path = saved(tmp_path / f"killed{ending}", gate9())
    assert "not closed" not in str(psloc.info(psloc.read(path))["import"])
    path.write_bytes(path.read_bytes() + bytes(range(200)))
    assert "not closed" in str(psloc.info(psloc.read(path))["import"]["notes"])


def ascii_line(stage, row, volumes, without=()):
    whole, real = "{:7d}".format, "{:10.3e}".format
    ids = {"run": whole(0), "event": whole(EVENT[row]), "source": whole(0)}
    origin = {"origin": " ".join([real(0)] * 3)}
    volume = {"volume": "".join(f"{n:5d} " for n in [0, 3, 0, -1, 12, 0][:volumes])}
    measured = {"time": f"{NS[row] / 1e9:30.23e}", "energy": real(MEV[row])}
    place = {"x": real(X[row]), "y": real(Y[row]), "z": real(Z[row])}
    scatters = {"scatters": "   0    1    0    0"}
    if stage == "hits":
        cells = ids | {"primary": "  1"} | volume | measured | {"step": real(0.3)} | place
        cells["rest"] = "     22     2     1   1    0    0 phot NULL NULL"
    elif stage == "singles":
        cells = ids | origin | volume | measured | place | scatters | {"names": "NULL NULL"}
    else:
        cells = ids | origin | measured | place | volume | scatters | {"scanner": f"{real(0)} {real(0)}"}
    return "".join(f" {cell}" for name, cell in cells.items() if name not in without)


def ascii_file(path, stage, volumes=6, without=()):
    lines = [ascii_line(stage, row, volumes, without) for row in range(6)]
    ends = ["", "\n"] * 3 if stage == "coincidences" else ["\n"] * 6
    path.write_text("".join(map(str.__add__, lines, ends)))
    return path


@pytest.mark.parametrize("stage", ["hits", "singles", "coincidences"])
@pytest.mark.parametrize(("volumes", "without"), [(6, ()), (3, ()), (6, ("origin", "run", "scatters", "names"))])
def test_gate_9_ascii(tmp_path, stage, volumes, without):
    path = ascii_file(tmp_path / "gate.dat", stage, volumes, () if stage == "hits" else without)
    assert psloc.info(path)["tables"] == {stage: 3 if stage == "coincidences" else 6}
    assert_the_decays(psloc.read(path), "deposits" if stage == "hits" else "events")


def test_ascii_that_a_mask_makes_ambiguous_asks(tmp_path):
    path = ascii_file(tmp_path / "gate.dat", "coincidences", without=("volume", "scatters", "scanner"))
    with pytest.raises(psloc.InputError, match=r"--column energy=NAME.*mask"):
        psloc.read(path)
    names = {"energy": "8 of hit 1:MeV", "x": "9 of hit 1:mm", "y": "10 of hit:mm", "z": "11 of hit:mm"}
    assert_the_decays(psloc.read(path, columns={role: f"column {spec}" for role, spec in names.items()}), "events")


def test_ascii_keeps_steps_rounded_off_a_face_and_drops_a_cut_line(tmp_path):
    path = ascii_file(tmp_path / "gate.dat", "hits")
    # The face is at 22.875 mm.
    text = path.read_text().replace(" 1.900e+01", " 2.288e+01")
    path.write_text(text + text[:40])
    found = psloc.read(path)
    assert_the_decays(found, "deposits")
    assert dropped(found) == {"cut off at the file's end": 1}


@needs_shared
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gate9_coincidences.root", "does not fit"),
        ("gate10_no_event_numbers.root", "nothing separates the events"),
        ("gate10_hits.root", "nothing separates the events"),
        ("gate10_singles.root", "nothing separates the events"),
    ],
)
def test_real_files_are_refused_for_their_true_cause(name, cause):
    with pytest.raises(psloc.InputError, match=cause):
        psloc.read(SHARED / "samples" / name)
