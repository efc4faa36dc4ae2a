"""A digitiser's records, from bytes that are packed here field by field."""

import struct

import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

import psloc

RECORDS = [(1, 5, 10**12 + 7, 900, 0x4000), (0, 63, 5 * 10**11, 12, 0x8000), (2, 0, 2**55 + 1, 65535, 0)] * 3


def binary(fields, version=2, samples=(0, 0, 0)):
    out = b""
    for (board, channel, time, energy, flags), count in zip(RECORDS, samples * 3, strict=True):
        out += struct.pack("<HHQ", board, channel, time) + struct.pack("<H", energy) * bool(fields & 1)
        out += (
            struct.pack("<d", energy) * bool(fields & 2)
            + struct.pack("<H", 3) * bool(fields & 4)
            + struct.pack("<I", flags)
        )
        out += (b"\1" * (version == 2) + struct.pack("<I", count) + b"\xb9\x0a" * count) * bool(fields & 8)
    return out


def records_of(*files):
    return [tuple(row.values()) for row in psloc.read(list(files)).to_pylist()]


@pytest.mark.parametrize("fields", [1, 2, 5, 7, 9, 15])
@pytest.mark.parametrize("samples", [(4, 4, 4), (9, 0, 30)])
def test_compass_2_whole_split_and_cut_off(tmp_path, fields, samples):
    body, first, second = binary(fields, samples=samples), tmp_path / "run.BIN", tmp_path / "run_1.BIN"
    first.write_bytes(struct.pack("<H", 0xCAE0 | fields) + body)
    second.write_bytes(body[:-3])
    assert records_of(first, second) == RECORDS + RECORDS[:-1]
    found = psloc.info(psloc.read([first, second]))["import"]
    assert found["dropped"] == {"cut off in mid-record": 1}
    assert "run_1.BIN is cut off" in found["notes"][0] + found["notes"][1]


@pytest.mark.parametrize(("fields", "samples"), [(13, (0, 0, 0)), (9, (0, 0, 0)), (15, (20, 20, 20)), (13, (9, 0, 30))])
def test_compass_1(tmp_path, fields, samples):
    (tmp_path / "run.bin").write_bytes(binary(fields, 1, samples))
    assert records_of(tmp_path / "run.bin") == RECORDS


def test_compass_csv(tmp_path):
    lines = [f"{b};{c};{t};{e};3;{f:#x};1" + ";2745" * b for b, c, t, e, f in RECORDS]
    header = "BOARD;CHANNEL;TIMETAG;ENERGY;ENERGYSHORT;FLAGS;PROBE_CODE;SAMPLES"
    (tmp_path / "run.CSV").write_bytes("\r\n".join([header, *lines, ""]).encode())
    (tmp_path / "run_1.CSV").write_text("\n".join([*lines, "1;5;1000"]))
    assert records_of(tmp_path / "run.CSV", tmp_path / "run_1.CSV") == RECORDS * 2


def test_petsys_in_its_three_forms(tmp_path):
    rows = [(1362217424808, 0.5, 717), (1362218229299, -0.25, 131072 + 525)]
    (tmp_path / "packed.ldat").write_bytes(b"".join(struct.pack("<qfi", *row) for row in rows))
    (tmp_path / "text.ldat").write_text("".join("{}\t{:f}\t{}\n".format(*row) for row in rows))
    with uproot.recreate(tmp_path / "tree.root") as file:
        branches = dict(zip(("time", "energy", "channelID"), map(np.array, zip(*rows, strict=True)), strict=True))
        file.mktree("data", {name: values.dtype for name, values in branches.items()}).extend(branches)
    for path in list(tmp_path.iterdir()):
        assert records_of(path) == [(0, channel, time, energy, 0) for time, energy, channel in rows]


@given(
    st.binary(min_size=1, max_size=300),
    st.sampled_from(
        [b"", b"\xed\xca", b"\xe1\xca", b"root\0", b"\x93NUMPY\1\0", b"PAR1", b"BOARD;CHANNEL;TIMETAG;ENERGY;FLAGS\n"]
    ),
    st.sampled_from(["bin", "ldat", "csv"]),
)
def test_any_bytes_are_read_or_refused(tmp_path_factory, data, start, ending):
    path = tmp_path_factory.mktemp("bytes") / f"run.{ending}"
    path.write_bytes(start + data)
    try:
        assert len(psloc.read(path)) > 0
    except psloc.InputError as error:
        assert path.name in str(error)
