"""The files that CoMPASS and PETsys write, and what people make of them."""

import struct

import numpy as np
import pytest
import uproot
from helpers import SHARED, needs_shared

import psloc
from psloc.ingest.formats import compass, records

ROWS = [(0, 3, 10**12 + 7, 1031, 0x4000), (1, 63, 5 * 10**12, 12, 0x8000), (0, 0, 2**55 + 1, 4095, 0)]
HEADER = "BOARD;CHANNEL;TIMETAG;ENERGY;ENERGYSHORT;FLAGS"
BODY = "".join(f"{b};{c};{t};{e};3;{f:#x}\n" for b, c, t, e, f in ROWS)
CSV = f"{HEADER}\n{BODY}"


def rows_of(*files, **options):
    return [tuple(row.values()) for row in psloc.read(list(files), **options).to_pylist()]


def counts_of(*files, **options):
    return psloc.info(psloc.read(list(files), **options))["import"]


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def trees(path, **named):
    with uproot.recreate(path) as file:
        for name, branches in named.items():
            file.mktree(name, {branch: values.dtype for branch, values in branches.items()}).extend(branches)
    return path


def packed(rows, layout=None):
    found = np.zeros(len(rows), (layout or compass.CompassLayout(compass.ENERGY)).head)
    for name, values in zip(("board", "channel", "time_ps", "energy", "flags"), zip(*rows, strict=True), strict=True):
        found[name] = values
    return found.tobytes()


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(";", "\t"),
        CSV.replace(";", ","),
        CSV.replace(";", "  "),
        CSV.replace(";", " ; ").lower(),
        CSV.replace("\n", "\r"),
        CSV.strip(),
        "".join('"' + line.replace(";", '","') + '"\r\n' for line in CSV.splitlines()),
        "\ufeffRun 7, with the film;;;;;\n\n" + CSV.replace("\n", "\n;;;;;\n"),
        CSV.replace("\n1;", f"\n{HEADER}\n1;"),
        CSV.replace(";1031;", ";1031.0;").replace("007;", "007,0;"),
        "".join(f"{index};{line}\n" for index, line in zip(["", 0, 1, 2], CSV.splitlines(), strict=True)),
    ],
)
@pytest.mark.parametrize("block", [100, 1 << 20])
def test_compass_csv_as_people_save_it(tmp_path, monkeypatch, text, block):
    monkeypatch.setattr(records, "READ_BYTES", block)
    assert rows_of(saved(tmp_path / "run.csv", text)) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV.replace("1031", "1.031"), "line 2, ENERGY is '1.031', which may have decimals or thousands"),
        (CSV.replace(";", ",").replace("1031", '"1,031"'), "'1,031', which may have decimals or thousands"),
        (CSV.replace("5000000000000", "5.00E+12"), "line 3, TIMETAG .* a spreadsheet has rounded"),
        (CSV.replace("0x4000", "16384"), "decimal or hexadecimal"),
        (CSV.replace(";12;3;0x8000", ""), "line 3 has fewer"),
        (BODY, "no header: give it with its run's first file"),
        (CSV.replace("CHANNEL", "OTHER"), "no column CHANNEL"),
    ],
)
def test_compass_csv_that_has_two_readings_is_refused(tmp_path, text, cause):
    with pytest.raises(psloc.InputError, match=cause):
        psloc.read(saved(tmp_path / "run.csv", text))


@pytest.mark.parametrize("cell", ["", "NaN", "#N/A"])
def test_a_row_with_an_empty_cell_is_counted(tmp_path, cell):
    found = counts_of(saved(tmp_path / "run.csv", CSV.replace("\n1;", f"\n{cell};")))
    assert (found["read"], found["used"], found["dropped"]) == (3, 2, {"with an empty cell": 1})


def test_calibrated_energies_are_in_kev_whatever_their_unit(tmp_path):
    cells = ["511.5 keV", "1.275 MeV", "500eV", "7,25 keV"]
    text = "CHANNEL;TIMETAG;CALIB_ENERGY;FLAGS\n" + "".join(f"1;{n};{cell};0x0\n" for n, cell in enumerate(cells))
    assert [row[3] for row in rows_of(saved(tmp_path / "run.csv", text))] == [511.5, 1275, 0.5, 7.25]


def test_the_channel_may_be_only_in_the_name(tmp_path):
    text = "TIMETAG;ENERGY;ENERGYSHORT;FLAGS;SAMPLES\n{};900;3;0x0;7;7;7\n"
    first = saved(tmp_path / "CH12@DT5730_1463_Data_run.csv", text.format(5))
    assert rows_of(first) == [(0, 12, 5, 900, 0)]
    with pytest.raises(psloc.InputError, match="no BOARD column"):
        psloc.read([first, saved(tmp_path / "CH12@DT5730_2001_Data_run.csv", text.format(6))])


@pytest.mark.parametrize(
    ("ending", "header", "body"),
    [
        ("CSV", HEADER + "\n", lambda row: BODY.splitlines(True)[row]),
        ("BIN", b"\xe1\xca", lambda row: packed([ROWS[row]])),
    ],
)
def test_later_and_silent_files_in_any_order(tmp_path, ending, header, body):
    contents = {"empty": "", "run_1": body(1) + body(2), "quiet": header, "still": header, "run": header + body(0)}
    files = [saved(tmp_path / f"{name}.{ending}", content) for name, content in contents.items()]
    assert rows_of(*files) == [*ROWS[1:], ROWS[0]]
    with pytest.raises(psloc.InputError, match="is empty"):
        psloc.read(files[0])


def test_a_binary_file_that_fits_two_layouts_asks(tmp_path):
    # With no flags and no short energy, the records are as long as those of a calibrated energy of 0.
    rows = [(0, 3, 10**12 + index, 0, 0) for index in range(5)]
    path = saved(tmp_path / "run.bin", packed(rows, compass.CompassLayout(13, 1)))
    with pytest.raises(psloc.InputError, match=r"--layout compass-1:energy\+short\+waveform or --layout compass-2:cal"):
        psloc.read(path)
    assert rows_of(path, layout="compass-1:energy+short+waveform") == rows
    for layout, cause in (("compass-2:energy", "does not have the layout"), ("compass-3", "no layout 'compass-3'")):
        with pytest.raises(psloc.InputError, match=cause):
            psloc.read(path, layout=layout)


@pytest.mark.parametrize("name", [name for name in compass.LAYOUTS if "energy" in name])
def test_each_layout_is_told_without_a_header(tmp_path, name):
    random = np.random.default_rng(1)
    rows = [(0, random.integers(16), 10**9 * index + 17, random.integers(1, 4096), 0x4000) for index in range(200)]
    assert rows_of(saved(tmp_path / "run.bin", packed(rows, compass.LAYOUTS[name]))) == rows


def test_compass_root_is_read_raw_or_filtered_and_never_both(tmp_path):
    def branches(rows):
        kinds = {"Board": "u2", "Channel": "u2", "Timestamp": "u8", "Energy": "u2", "Flags": "u4"}
        return {name: np.array([row[index] for row in rows], kinds[name]) for index, name in enumerate(kinds)}

    for name in ("Data", "Data_R", "Data_F"):
        assert rows_of(trees(tmp_path / f"{name}.root", **{name: branches(ROWS)})) == ROWS
    both = trees(tmp_path / "both.root", Data_R=branches(ROWS), Data_F=branches(ROWS[:1]))
    assert psloc.info(both)["tables"] == {"Data_R": 3, "Data_F": 1}
    assert rows_of(both, tables="Data_F") == ROWS[:1]
    for files, tables in ([both], []), ([both], ["Data_R", "Data_F"]), (sorted(tmp_path.glob("Data_*"))[::-1], []):
        with pytest.raises(psloc.InputError, match="--table Data_R or --table Data_F"):
            psloc.read(files, tables=tables)


def test_flags_are_counted_and_fake_records_dropped(tmp_path):
    flags = [0x4000, 0x80, 0x400, 0x10, 0x20, 0x40, 0x4, 0x8000, 0x8, 0x80000, 0x100000, 0x200000]
    rows = [(0, 0, 10**9 * index, 100, flag) for index, flag in enumerate(flags)]
    path = saved(tmp_path / "run.BIN", b"\xe1\xca" + packed(rows))
    found = counts_of(path)
    assert rows_of(path) == rows[:8]
    assert found["dropped"] == {"flagged as fake by the digitiser": 4}
    names = ("flagged_as_saturated", "after_lost_data", "flagged_as_pile_up", "flagged_as_a_clock_reset")
    assert [found[f"records_{name}"] for name in names] == [2, 3, 1, 1]


def photons(count, most_hits):
    """Groups of (time, energy, channel), two for each decay."""
    random = np.random.default_rng(count)
    return [
        [
            (
                10**12 + index // 2 * 10**8 + int(random.integers(9000)),
                random.integers(1, 99) / 4,
                64 * (index % 2) + hit,
            )
            for hit in range(random.integers(1, most_hits + 1))
        ]
        for index in range(count)
    ]


def petsys_rows(groups, layout):
    """The lines that PETsys writes, in which a group may be in two coincidences."""
    pairs = [*zip(groups[::2], groups[1::2], strict=False), (groups[-2], groups[-1][::-1])]
    if layout == "singles":
        return [hit for group in groups for hit in group]
    if layout == "groups":
        return [(len(group), place, *hit) for group in groups for place, hit in enumerate(group)]
    if layout == "compact-groups":
        return [row for group in groups for row in [(len(group),), *group]]
    if layout == "compact-coincidences":
        return [row for one, other in pairs for row in [(len(one), len(other)), *one, *other]]
    return [
        (len(one), m, *one[m], len(other), n, *other[n])
        for one, other in pairs
        for m in range(len(one))
        for n in range(len(other))
        if not (m and n)
    ]


def petsys_file(folder, rows, form):
    if form == "packed":
        codes = {1: "B", 2: "BB", 3: "qfi", 5: "BBqfi", 10: "BBqfi" * 2}
        return saved(folder / "run.ldat", b"".join(struct.pack("<" + codes[len(row)], *row) for row in rows))
    if form == "text":
        cells = [[f"{cell:f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
        return saved(folder / "run.txt", "".join("\t".join(row) + "\n" for row in cells))
    names = ["mh_n", "mh_j", "time", "energy", "channelID"][-len(rows[0]) :]
    names = [name + side for side in "12" for name in names] if len(rows[0]) == 10 else names
    return trees(folder / "run.root", data=dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))


@pytest.mark.parametrize("most_hits", [1, 6])
@pytest.mark.parametrize(
    ("layout", "form"),
    [(layout, form) for layout in ("singles", "groups", "coincidences") for form in ("packed", "text", "root")]
    + [(f"compact-{table}", form) for table in ("groups", "coincidences") for form in ("packed", "text")],
)
def test_petsys_gives_each_single_once(tmp_path, monkeypatch, layout, form, most_hits):
    monkeypatch.setattr(records, "READ_BYTES", 1000)
    groups = photons(60, most_hits)
    if layout == "groups":
        del groups[::7]
    rows = petsys_rows(groups, layout)
    path = petsys_file(tmp_path, rows, form)
    found = psloc.info(path)
    assert layout.split("-")[-1] in found["format"]
    assert list(found["tables"].values()) == [sum(len(row) > 2 for row in rows)]
    assert sorted(rows_of(path)) == sorted((0, c, t, e, 0) for group in groups for t, e, c in group)


def test_petsys_text_is_told_from_other_tables(tmp_path):
    rows = "".join(f"{10**12 + index}\t{index + 1:f}\t7\n" for index in range(5))
    for text in (rows.replace("\t", ","), "My run\n\n" + rows.replace("\t", ";").replace(".", ",")):
        assert rows_of(saved(tmp_path / "run.txt", text)) == [(0, 7, 10**12 + n, n + 1, 0) for n in range(5)]
    for text in ("event\tenergy_kev\tcrystal\n" + rows, "349\t637\t0\n309\t801\t4565\n"):
        assert "PETsys" not in psloc.info(saved(tmp_path / "other.txt", text))["format"]


def test_groups_that_were_written_in_part_are_noted(tmp_path):
    rows = petsys_rows(photons(30, 6), "groups")
    for limit, noted in ((6, False), (2, True)):
        path = petsys_file(tmp_path, [row for row in rows if row[1] < limit], "packed")
        assert ("at most 2 hits of each group" in " ".join(counts_of(path)["notes"])) == noted


def test_a_tree_of_coincidences_needs_only_its_singles(tmp_path):
    branches = {"time": np.array([5]), "energy": np.array([2.0]), "channelID": np.array([7])}
    path = trees(
        tmp_path / "run.root", data={name + side: x * int(side) for side in "12" for name, x in branches.items()}
    )
    assert rows_of(path) == [(0, 7, 5, 2, 0), (0, 14, 10, 4, 0)]


def test_petsys_that_may_be_groups_or_coincidences_asks(tmp_path):
    path = petsys_file(tmp_path, petsys_rows(photons(4, 1), "groups"), "packed")
    with pytest.raises(psloc.InputError, match="--layout petsys-coincidences or --layout petsys-groups"):
        psloc.info(path)
    assert psloc.info(path, layout="petsys-groups")["tables"] == {"groups": 4}
    assert psloc.info(path, layout="petsys-coincidences")["tables"] == {"coincidences": 2}
    with pytest.raises(psloc.InputError, match="does not have the layout petsys-singles"):
        psloc.info(path, layout="petsys-singles")


@pytest.mark.parametrize("form", ["packed", "text", "root"])
def test_stray_petsys_values_are_dropped_and_counted(tmp_path, form):
    rows = petsys_rows(photons(30, 1), "singles")
    rows[0], rows[9] = (10**12, np.nan, 5), (-40, 2.0, 5)
    found = counts_of(petsys_file(tmp_path, rows, form))
    assert (found["read"], found["used"], sorted(found["dropped"].values())) == (30, 28, [1, 1])


@pytest.mark.parametrize("form", ["packed", "root"])
def test_the_steps_of_a_scan_are_named_and_one_is_chosen(tmp_path, form):
    rows = petsys_rows(photons(30, 1), "singles")
    if form == "packed":
        path = petsys_file(tmp_path, rows, form)
        saved(tmp_path / "run.lidx", f"0\t160\t{3:e}\t{20:e}\n160\t480\t{3.5:e}\t{20:e}\n")
    else:
        branches = dict(zip(("time", "energy", "channelID"), map(np.array, zip(*rows, strict=True)), strict=True))
        steps = {"step1": np.repeat(np.float32([3, 3.5]), [10, 20]), "step2": np.full(30, 20, np.float32)}
        path = trees(tmp_path / "run.root", data=branches | steps)
    assert psloc.info(path)["tables"] == {"step1=3,step2=20": 10, "step1=3.5,step2=20": 20}
    assert [row[2] for row in rows_of(*tmp_path.iterdir(), tables="step1=3.5,step2=20")] == [
        row[0] for row in rows[10:]
    ]
    for tables in ([], ["step1=4"]):
        with pytest.raises(psloc.InputError, match=r"--table step1=3,step2=20 or --table step1=3\.5,step2=20"):
            psloc.read(path, tables=tables)
        with pytest.raises(psloc.InputError, match="--table step1=3,step2=20"):
            psloc.calibrate(path, source="Na22", tables=tables)


def test_an_index_that_is_unfinished_or_damaged(tmp_path):
    path = petsys_file(tmp_path, petsys_rows(photons(30, 1), "singles"), "packed")
    saved(tmp_path / "run.lidx", "0\t480\t0\t0\n")
    assert psloc.info(path)["tables"] == {"singles": 30}
    saved(tmp_path / "run.lidx", "0\t160\t3\t0\n")
    assert psloc.info(path)["tables"] == {"step1=3,step2=0": 10, "unfinished": 20}
    saved(tmp_path / "run.lidx", "0\t160\t3\n")
    with pytest.raises(psloc.InputError, match=r"run\.lidx is not an index"):
        psloc.info(path)


def test_time_over_threshold_is_named(tmp_path):
    time, energy = 10**9 * np.arange(20), np.linspace(100, 400, 20, dtype=np.float32)
    branches = {"time": time, "energy": energy, "channelID": np.zeros(20, np.uint32)}
    charge = trees(tmp_path / "charge.root", data=branches | {"tot": np.full(20, 3e5, np.float32)})
    path = trees(tmp_path / "run.root", data=branches | {"tot": 1e3 * energy})
    assert ["time-over-threshold" in " ".join(counts_of(file)["notes"]) for file in (charge, path)] == [False, True]
    with pytest.raises(psloc.InputError, match="time-over-threshold mode"):
        psloc.calibrate(path, source="Na22")


@needs_shared
@pytest.mark.parametrize(
    ("name", "tables", "used"),
    [
        ("samples/petsys_groups.ldat", {"groups": 8243}, 8243),
        ("samples/petsys_coincidences.ldat", {"coincidences": 471}, 491),
        ("faults/petsys_nan.ldat", {"singles": 400}, 399),
        ("faults/compass.root", {"Data_R": 2}, 2),
        ("faults/compass_flags.BIN", {"singles": 9}, 7),
    ],
)
def test_files_from_real_digitisers(name, tables, used):
    assert (psloc.info(SHARED / name)["tables"], counts_of(SHARED / name)["used"]) == (tables, used)
