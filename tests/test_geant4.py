import hashlib
import io
import json
import os
import signal
import tarfile

import numpy as np
import pytest
from helpers import column, hits_of

import psloc
from psloc.simulation.experiment import Experiment
from psloc.simulation.geant4 import data
from psloc.simulation.geant4.engine import Geant4Engine


@pytest.mark.geant4
@pytest.mark.parametrize("decay", ["physical", "3gamma"])
def test_validate_runs_both_engines(cli, tmp_path, decay):
    assert "times Geant4" in cli(
        f"validate --detector kapae-aerogel --source Na22 --decay {decay} --events 6000 --seed 1"
    )
    assert len(json.loads((tmp_path / "validation" / "results.json").read_text())["gaps"]) == 9


@pytest.mark.geant4
def test_the_same_table_whichever_worker_makes_it():
    table = psloc.simulate("Na22", 2100, engine="geant4", decay="3gamma", seed=1, threads=2)
    assert table.schema.equals(psloc.simulate("Na22", 1, decay="3gamma").schema)
    assert table.slice(1990).equals(
        psloc.simulate("Na22", 110, engine="geant4", decay="3gamma", seed=1, first_event=1990)
    )
    assert set(column(table, "true_photons")) == {0, 3}
    hits = hits_of(table)
    assert np.median(hits.sum(hits.energy_kev)) > 1800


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


@pytest.mark.usefixtures("no_data")
def test_missing_data_names_the_command(cli, tmp_path):
    assert "psloc setup-geant4" in cli("simulate --source F18 --events 1 --engine geant4 -o out.parquet", status=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_data")
def test_an_existing_installation_is_remembered(tmp_path):
    with pytest.raises(psloc.SetupError, match="EMLOW"):
        psloc.setup_geant4(tmp_path)
    for wanted in data.DATA_SETS:
        (tmp_path / "mine" / f"{wanted.name}{wanted.version}").mkdir(parents=True)
    psloc.setup_geant4(tmp_path / "mine")
    assert data.worker_environment()["G4LEDATA"] == str(tmp_path / "mine" / "EMLOW8.8")


@pytest.mark.usefixtures("no_data")
def test_a_download_is_checked_and_unpacked(tmp_path, monkeypatch):
    archive = tmp_path / "G4EMLOW.8.8.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("G4EMLOW8.8/README"), io.BytesIO())
    monkeypatch.setattr(data, "DOWNLOADS", tmp_path.as_uri())
    monkeypatch.setattr(data, "DATA_SETS", data.DATA_SETS[:1])
    with pytest.raises(psloc.SetupError, match="damaged"):
        psloc.setup_geant4()
    monkeypatch.setattr(
        data, "DATA_SETS", [data.DATA_SETS[0]._replace(md5=hashlib.md5(archive.read_bytes()).hexdigest())]
    )
    assert psloc.setup_geant4()["G4LEDATA"].endswith("G4EMLOW8.8")
