import hashlib
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import assert_mean, column, hits_of
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.core.columns import Hits, hit_xy, numbers, true_positions
from psloc.engines.decays import LATE_NS
from psloc.engines.experiment import Experiment
from psloc.engines.geant4 import data
from psloc.engines.geant4.engine import Geant4Engine
from psloc.engines.geant4.nesting import Outline
from psloc.engines.matter import Matter
from psloc.geometry.shapes import BALL, BOX, CYLINDER


@pytest.mark.geant4
@pytest.mark.parametrize("decay", ["physical", "3gamma"])
def test_validate_runs_both_engines(cli, tmp_path, decay):
    assert "times Geant4" in cli(
        f"validate --detector kapae-aerogel --source Na22 --decay {decay} --events 3000 --seed 1"
    )
    assert len(json.loads((tmp_path / "validation" / "results.json").read_text())["gaps"]) == 10


@pytest.mark.geant4
def test_the_same_table_whichever_worker_makes_it(monkeypatch):
    monkeypatch.setattr("psloc.engines.geant4.engine.Geant4Engine.chunk_events", 512)
    table = psloc.simulate("Na22", 600, engine="geant4", decay="3gamma", seed=1, threads=2)
    assert table.schema.equals(psloc.simulate("Na22", 1, decay="3gamma").schema)
    assert table.slice(490).equals(
        psloc.simulate("Na22", 110, engine="geant4", decay="3gamma", seed=1, first_event=490)
    )
    assert set(column(table, "true_photons")) == {0, 3}
    hits = hits_of(table)
    assert np.median(hits.sum(hits.energy_kev)) > 1800
    next_seed = psloc.simulate("Na22", 100, engine="geant4", decay="3gamma", seed=2)
    assert not set(map(tuple, true_positions(table))) & set(map(tuple, true_positions(next_seed)))


@pytest.mark.geant4
def test_a_na22_decay_leaves_its_photon_and_no_more_than_it_releases():
    """Pair production sets nuclei free. Neither Bi209, of 2e19 years, nor Th232, of 1e10, may then decay."""
    crystals = {"material": "BiThO2", "density_g_cm3": 8, "light_yield_per_mev": 8000, "wrap_mm": 0}
    block = {"crystals": crystals | {"count": 8, "width_mm": 50, "length_mm": 400, "bore": 0}}
    detector = block | {"trigger": {"kind": "coincidence"}}
    table = psloc.simulate("Na22", 2000, detector=detector, position=(1, 2, 3), engine="geant4", seed=1, threads=1)
    hits = hits_of(table)
    totals = hits.sum(hits.energy_kev)
    assert totals.max() < 2843.2
    assert np.mean(totals > np.where(column(table, "true_photons") > 0, 1274.5 + 1021, 1274)) > 0.995


@st.composite
def outlines(draw):
    """On a coarse grid, so that faces often coincide."""
    shape, three = draw(st.sampled_from([BALL, CYLINDER, BOX])), st.tuples(*[st.integers(-2, 2)] * 3)
    centre, half = np.array(draw(three), float), 2.0 ** np.array(draw(three)) * draw(st.sampled_from([1, 3]))
    if shape != CYLINDER:
        return Outline(shape, centre, half)
    return Outline(shape, centre, half[[0, 0, 2]], draw(st.sampled_from([0, 0.5, 0.9])))


def inside(outline, points):
    unit = (points - outline.centre_mm) / outline.half_mm
    radius = np.linalg.norm(unit[:, : 3 if outline.shape == BALL else 2], axis=1)
    return (abs(unit).max(axis=1) < 1) & ((outline.shape == BOX) | (outline.hole <= radius) & (radius < 1))


@given(st.lists(outlines(), min_size=6, max_size=6))
def test_no_solid_is_wrongly_taken_to_hold_or_to_miss_another(shapes):
    for inner in shapes:
        points = inner.centre_mm + inner.half_mm * np.random.default_rng(1).uniform(-1, 1, (1000, 3))
        for outer in shapes:
            shared = inside(outer, points[inside(inner, points)])
            assert shared.all() or not outer.holds(inner)
            assert outer.meets(inner) or not shared.any()


@pytest.mark.geant4
def test_every_point_has_the_medium_of_the_last_solid_or_the_crystal_there(tmp_path):
    random = np.random.default_rng(2)
    ring = {"material": "LSO", "crystal_mm": [3, 0.4, 0.4], "count": [2, 20, 30], "pitch_mm": [3.5, 0.5, 0.5]}
    ring |= {"blocks": [1, 2, 3], "block_pitch_mm": [7, 11, 16], "filler": "polyester", "centre_mm": [30, 2, 1]}
    can = {"material": "NaI", "shape": "cylinder", "crystal_mm": [20, 9, 9], "pitch_mm": [23, 12, 12]}
    can |= {"filler": "aluminium", "centre_mm": [15, 0, 33], "angle_deg": 40}
    tube = {"shape": "cylinder", "material": "steel", "diameter_mm": 30, "inner_diameter_mm": 20, "length_mm": 30}
    detector = {"arrays": [ring | {"ring": 5, "angle_deg": 7}, can], "solids": [tube]}
    shapes = [{"shape": "cylinder", "diameter_mm": 44, "length_mm": 44, "activity_bq": 1}]
    for number in range(24):
        sizes, kind = 2 * random.integers(1, 9, 3), number % 3
        keys = [{"size_mm": sizes}, {"diameters_mm": sizes}, {"diameter_mm": sizes[0], "length_mm": sizes[2]}][kind]
        keys |= {"shape": ("box", "ellipsoid", "cylinder")[kind], "centre_mm": random.integers(-10, 11, 3)}
        shapes.append(
            {key: np.array(value).tolist() for key, value in keys.items()} | {"density_g_cm3": 2 + number / 8}
        )
    flipped = np.array([[0, -2, 0, 9], [3, 0, 0, -8], [0, 0, 2.5, -11], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(np.float32(random.random((6, 9, 8)) < 0.5), flipped), tmp_path / "map.nii")
    shapes.insert(14, {"shape": "voxels", "file": str(tmp_path / "map.nii"), "material": "bone"})
    axes = [np.sort(np.r_[random.uniform(-40, 40, 16), random.uniform(-15, 15, 14)]) for _ in range(3)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3)

    experiment = Experiment.of(detector, {"regions": shapes})
    matter, geometry = Matter(experiment), experiment.detector.geometry
    expected, crystal = matter.solids.media_at(axes).ravel(), geometry.crystal_at(points)
    for module in experiment.detector.modules.members:
        expected[module.holds(points)] = matter.lattices["NaI" in module.label].filler_medium
    expected[crystal >= 0] = geometry.by_lattice([one.crystal_medium for one in matter.lattices])[crystal[crystal >= 0]]
    command = [sys.executable, Path(__file__).with_name("geant4_media.py")]
    job, environment = json.dumps([detector, {"regions": shapes}, points.tolist()]), data.worker_environment()
    printed = subprocess.run(
        command, input=job, text=True, capture_output=True, env=os.environ | environment, check=True
    )
    assert len(set(expected)) > 20
    np.testing.assert_array_equal(json.loads(printed.stdout.splitlines()[-1]), expected)


@pytest.mark.geant4
def test_a_hit_has_its_flight_and_its_positronium_in_its_time():
    ring = {"material": "BGO", "crystal_mm": [20, 30, 30], "count": [1, 6, 30], "centre_mm": [410, 0, 0], "ring": 13}
    phantom = {"regions": [{"shape": "sphere", "diameter_mm": 6, "activity_bq": 1}]}
    chunk = Geant4Engine(Experiment.of({"arrays": [ring]}, phantom), 1)(range(300))
    hits, time_ns = Hits.of(chunk), numbers(chunk["time_ns"].flatten())
    flown_mm = 299.79 * (time_ns - numbers(chunk["true_delay_ns"])[hits.row])
    straight_mm = np.linalg.norm(np.column_stack([hit_xy(chunk), hits.z_mm]), axis=1)
    assert abs(np.nanmedian(flown_mm - straight_mm)) < 2


@pytest.mark.geant4
def test_an_isomer_gives_a_late_hit_of_its_own():
    block = {"arrays": [{"material": "BGO", "crystal_mm": [400, 400, 400]}]}
    chunk = Geant4Engine(Experiment.of(block, "Cs137"), 1)(range(300))
    time_ns = numbers(chunk["time_ns"].flatten())
    is_late = time_ns > LATE_NS
    assert (~is_late).sum() == 300 and time_ns[~is_late].max() < 1e-3
    assert_mean(Hits.of(chunk).sum(is_late), 0.947)
    assert_mean(time_ns[is_late] / 1e9, 153.1 / np.log(2))
    np.testing.assert_allclose(Hits.of(chunk).energy_kev[is_late], 661.66, atol=0.1)


@pytest.mark.geant4
def test_a_dead_worker_is_an_error():
    engine = Geant4Engine(Experiment.of("kapae", "F18", decay="2gamma"), 1)
    engine(range(2))
    worker = engine.idle.get()
    engine.idle.put(worker)
    os.kill(worker.process.pid, signal.SIGKILL)
    with pytest.raises(psloc.SetupError, match="killed by signal 9"):
        engine(range(2, 4))


@pytest.fixture
def no_data(tmp_path, monkeypatch):
    for name in ("GEANT4_DATA_DIR", "CONDA_PREFIX", *(wanted.variable for wanted in data.DATA_SETS)):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_DATA_HOME", "HOME", "PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(data, "require_extra", lambda *_: None)


@pytest.fixture
def home(tmp_path, no_data):
    (folder := tmp_path / "psloc" / "geant4").mkdir(parents=True)
    return folder


def installation(folder):
    for wanted in data.DATA_SETS:
        (folder / f"{wanted.name}{wanted.version}").mkdir(parents=True)
    return folder


@pytest.mark.usefixtures("no_data")
def test_missing_data_names_the_command(cli, tmp_path):
    assert "psloc setup-geant4" in cli("simulate --source F18 --events 1 --engine geant4 -o out.parquet", status=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_data")
def test_an_existing_installation_is_remembered(tmp_path):
    with pytest.raises(psloc.SetupError, match="EMLOW"):
        psloc.setup_geant4(tmp_path)
    for name in ("mine", "another"):
        psloc.setup_geant4(installation(tmp_path / name))
        assert data.worker_environment()["G4LEDATA"] == str(tmp_path / name / "EMLOW8.8")
    assert (tmp_path / "mine" / "EMLOW8.8").is_dir()


@pytest.fixture
def serve(tmp_path, monkeypatch, no_data):
    """Offer an archive of `members` as the one data set, to a `tarfile` that has no filters, as in Python 3.11.2."""
    monkeypatch.delattr(tarfile, "data_filter", raising=False)
    extract_all = tarfile.TarFile.extractall
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda tar, path: extract_all(tar, path))
    monkeypatch.setattr(data, "DOWNLOADS", tmp_path.as_uri())

    def offer(*members):
        archive = tmp_path / "G4EMLOW.8.8.tar.gz"
        with tarfile.open(archive, "w:gz") as tar:
            for name, kind in (("G4EMLOW8.8", tarfile.DIRTYPE), *members):
                member = tarfile.TarInfo(name)
                member.type, member.size, member.linkname = kind, 4 if kind == tarfile.REGTYPE else 0, str(tmp_path)
                tar.addfile(member, io.BytesIO(b"data"))
        checksum = hashlib.md5(archive.read_bytes()).hexdigest()
        monkeypatch.setattr(data, "DATA_SETS", [data.DATA_SETS[0]._replace(md5=checksum)])
        return archive

    return offer


def test_a_download_is_checked_and_unpacked(home, serve):
    archive = serve(("G4EMLOW8.8/fluor/table.dat", tarfile.REGTYPE), ("notes.txt", tarfile.REGTYPE))
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-1])
    with pytest.raises(psloc.SetupError, match="damaged"):
        psloc.setup_geant4()
    archive.write_bytes(whole)
    (home / "notes.txt").write_text("mine")
    (home / "G4EMLOW8.8").symlink_to(home / "an installation that has gone")
    assert psloc.setup_geant4()["G4LEDATA"] == str(home / "G4EMLOW8.8")
    assert (home / "G4EMLOW8.8" / "fluor" / "table.dat").read_bytes() == b"data"
    assert (home / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("member", [("../beside.txt", tarfile.REGTYPE), ("G4EMLOW8.8/link", tarfile.SYMTYPE)])
def test_only_plain_files_within_an_archive_are_unpacked(home, serve, member):
    serve(member)
    with pytest.raises(psloc.SetupError, match="no plain file"):
        psloc.setup_geant4()
    assert not list(home.iterdir())


@pytest.mark.parametrize("mine", ["G4RadioactiveDecay6.1.2", "G4RadioactiveDecay6.1.2/notes.txt"])
def test_naming_an_installation_replaces_no_file_or_folder(tmp_path, home, mine):
    (home / mine).parent.mkdir(exist_ok=True)
    (home / mine).write_text("mine")
    with pytest.raises(psloc.SetupError, match="in the way"):
        psloc.setup_geant4(installation(tmp_path / "other"))
    assert (home / mine).read_text() == "mine"
    assert len(list(home.iterdir())) == 1


def test_conda_adds_the_data_and_removes_nothing(home, monkeypatch):
    def conda(command, **_):
        installation(Path(command[command.index("-p") + 1]) / "share/Geant4/data")
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(data.shutil, "which", lambda name: name)
    monkeypatch.setattr(data.subprocess, "run", conda)
    (home / "conda").mkdir()
    (home / "conda" / "notes.txt").write_text("mine")
    assert Path(psloc.setup_geant4()["G4LEDATA"]).is_relative_to(home)
    assert (home / "conda" / "notes.txt").read_text() == "mine"
