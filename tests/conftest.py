import atexit
import os
import sys
import tempfile

# These come before Numba and PyTorch load. The workers of `pytest -n` and every test's subprocess inherit them.
# Unless a cache is named, a run compiles afresh, and all of its processes share the result.
if "NUMBA_CACHE_DIR" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(prefix="psloc-kernels-")
    atexit.register(_CACHE.cleanup)
    os.environ["NUMBA_CACHE_DIR"] = _CACHE.name
# Each worker runs a thread for every core. Idle threads that spin would take the cores from the other workers.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

import psloc
from psloc.cli.main import main

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("geant4") and not os.environ.get("PSLOC_REQUIRE_GEANT4"):
        from psloc.engines.geant4.data import worker_environment

        try:
            worker_environment()
        except psloc.SetupError as error:
            pytest.skip(str(error))


@pytest.fixture(scope="session")
def deposits():
    return psloc.simulate("F18", 60_000, decay="2gamma", seed=11)


@pytest.fixture(scope="session")
def events(deposits):
    return psloc.digitize(deposits, seed=12)


@pytest.fixture(scope="session")
def aerogel_events():
    return psloc.digitize(psloc.simulate("Na22", 100_000, detector="kapae-aerogel", seed=13), seed=14)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder. It must end with `status`, and what it printed is returned."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["psloc", *(command.split() if isinstance(command, str) else command)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert (stop.value.code or 0) == status, printed.err
        return printed.out if status == 0 else printed.out + printed.err

    return run
