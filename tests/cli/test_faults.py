"""Interruptions, full disks, and damaged, empty and huge files."""

import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import psloc
from psloc.data.nifti import read_volume
from psloc.ingest.formats import compass, petsys
from psloc.models.matching import SHIPPED

# `reproduce`, `scan` and folders of parts keep their finished steps, and have tests of their own.
WRITERS = [
    "simulate --source F18 --events 1000 -o out",
    "digitize {}/deposits -o out",
    "run locate --source F18 --events 1000 -o out",
    "locate {}/events -o out",
    "classify {}/events -o out",
    "import {}/hits.csv -o out",
    "import {}/run.BIN -o out",
    "export {}/events -o out.csv",
    "export {}/events -o out.root",
    "export {}/deposits -o out.BIN",
    "channel-map -o out",
    "show {}/events -o out.png",
    "evaluate {}/positions -o out",
    "lifetime {}/events --components 1 -o out.html",
    "validate {}/deposits {}/deposits -o out",
    "calibrate {}/run.BIN --source Na22 -o out",
    "train {}/events --epochs 1 --model cnn -o out",
    "image {}/scan --method window -o out.nii",
]
READERS = [
    "info {}",
    "digitize {} -o out",
    "locate {} --method kmeans -o out",
    "evaluate {}",
    "export {} -o out.csv",
    "import {} -o out",
    "image {} -o out.nii",
    "show {} -o out.png",
    "simulate --events 1 --detector kapae-pet --source {} -o out",
    "simulate --events 1 --source F18 --detector {} -o out",
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    psloc.digitize(psloc.simulate("Na22", 8000, folder / "deposits", seed=1), folder / "events", seed=1)
    psloc.locate(folder / "events", folder / "positions", method="kmeans")
    psloc.run("digitize", "mouse", 3000, folder / "scan", seed=1)
    psloc.export(folder / "deposits", folder / "hits.csv")
    psloc.export(folder / "deposits", folder / "hits.root")
    psloc.export(psloc.simulate("Na22", 6e4, seed=1), folder / "run.BIN", seed=1)
    nibabel.save(nibabel.Nifti1Image(np.ones((4, 4, 4), np.float32), np.eye(4)), folder / "body.nii")
    return folder


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".checkpoint"}


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command.replace("{}/", "").split(" -")[0])
def test_a_failed_write_spares_the_old_output(cli, tmp_path, monkeypatch, inputs, command):
    """Ctrl-C comes at the last moment, and the disk is full after 500 bytes."""
    monkeypatch.setattr("psloc.analyses.pet.imager.LEAST_DECAYS", 20_000)
    monkeypatch.setattr("psloc.models.train.measure_tolerance", lambda *_: ({}, [{}]))
    command = command.replace("{}", str(inputs))
    cli(command)
    for path in files_in(tmp_path):
        path.write_text("the old output")
    before, limits = files_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt)
        cli(f"{command} --force", status=130)
    assert files_in(tmp_path) == before
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        said = cli(f"{command} --force", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not write" in said
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("share", [0, 0.02, 0.6])
@pytest.mark.parametrize("name", ["events", "hits.root", "body.nii", "cnn-kapae-F18.safetensors"])
def test_an_empty_or_truncated_file_is_named(cli, tmp_path, inputs, name, share):
    content = (SHIPPED / name if name.endswith("tensors") else inputs / name).read_bytes()
    cut = tmp_path / f"cut{Path(name).suffix or '.parquet'}"
    cut.write_bytes(content[: int(share * len(content))])
    for command in (*READERS, f"locate {inputs}/events --method {{}} -o out"):
        assert cut.name in cli(command.format(cut.name), status=1), command
    assert list(tmp_path.iterdir()) == [cut]


def test_a_huge_file_is_refused_in_little_memory(tmp_path, inputs):
    """The files are sparse. Each has a sound beginning, or a header that promises terabytes."""
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000, 30_000, 30_000))
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (9, 10**6, 10**6)})
    starts = {
        "huge.nii": header.binaryblock,
        "huge.toml": b"a = 1",
        "huge.parquet": b"PAR1",
        "huge.csv": b"event,energy_kev",
    }
    starts |= {"huge.safetensors": (1 << 33).to_bytes(8, "little") + b'{"', "huge.json": b"{", "huge.npy": b""}
    for name, start in starts.items():
        with (tmp_path / name).open("ab") as file:
            file.write(start)
            file.truncate(1 << 34)
    commands = [f"info {name}" for name in starts if name != "huge.npy"] + [
        "import huge.npy --column energy=keV -o out"
    ]
    commands += [
        f"import {inputs}/run.BIN --calibration huge.json -o out",
        f"locate {inputs}/events --method huge.safetensors -o out",
    ]
    commands += [f"calibrate {inputs}/run.BIN --source Na22 --channel-map huge.csv -o out"]
    for command in commands:
        done = subprocess.run(
            [sys.executable, "-m", "psloc", *command.split()],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
        )
        assert (done.returncode, "huge." in done.stderr, "Traceback" in done.stderr) == (1, True, False), (
            command,
            done.stderr,
        )


def _samples(folder):
    records = np.zeros(30, compass.CompassLayout(compass.ENERGY | compass.WAVEFORM).head)
    records["time_ps"], records["energy"] = 1000 * np.arange(30), 900
    singles = np.zeros(30, petsys.RECORD)
    singles["time"], singles["energy"] = 1000 * np.arange(30), 9
    images = np.ones((2, 14, 14), np.float32)
    np.save(folder / "sample.npy", images)
    np.savez_compressed(folder / "sample.npz", energy_kev=images)
    made = {name: (folder / name).read_bytes() for name in ("sample.npy", "sample.npz", "body.nii")}
    return made | {
        "waves.BIN": b"\xe9\xca" + records.tobytes(),
        "plain.BIN": (folder / "run.BIN").read_bytes()[:600],
        "singles.ldat": singles.tobytes(),
    }


@pytest.mark.parametrize("name", ["waves.BIN", "plain.BIN", "singles.ldat", "sample.npy", "sample.npz", "body.nii"])
@settings(max_examples=150)
@example(edits=[(-60, b"\x7f"), (-68, b"\x7f"), (-72, b"\x7f")], lost=0)
@given(
    edits=st.lists(st.tuples(st.integers(0, 360), st.binary(max_size=4)), min_size=1, max_size=4),
    lost=st.integers(0, 40),
)
def test_a_damaged_binary_file_is_read_or_refused(inputs, name, edits, lost):
    content, path = bytearray(_samples(inputs)[name]), inputs / f"damaged-{name}"
    for place, new in edits:
        content[place : place + len(new)] = new
    path.write_bytes(content[: len(content) - lost * (lost % 2)])
    # Any other exception would reach the user as a traceback.
    with contextlib.suppress(psloc.InputError):
        if name == "body.nii":
            assert np.isfinite(read_volume(path, "activity").affine).all()
        else:
            assert len(psloc.read(path, columns=["energy=keV"] * name.endswith("npy"))) <= len(content)
