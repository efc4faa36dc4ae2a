"""The GPU's engine, as far as it can be tested without one. With one, it is also run on it."""

import os
import re
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import DATA, assert_same_hits, column, hits_of

import psloc
from psloc.engines.experiment import Experiment

pytest.importorskip("numba_cuda", reason="the cuda extra is not installed")
import numba
from numba import cuda

CASES = [("kapae-aerogel", "Na22"), ("inveon", str(DATA / "lead_bead.toml")), ("quadra", "intrinsic")]


def assert_like_the_cpu(table, detector, source):
    """Rounding may send a rare decay another way."""
    cpu = psloc.simulate(source, len(table), detector=detector, seed=5, first_event=1000)
    assert table.schema.types == cpu.schema.types
    both = [hits_of(table), hits_of(cpu)]
    close = np.isclose(*(hits.sum(hits.energy_kev * hits.z_mm) for hits in both), 1e-4, 0.1)
    close &= np.isclose(*(hits.sum(np.log(hits.energy_kev)) for hits in both), 0, 5e-5)
    assert close.mean() > 0.97
    table, cpu = table.filter(close), cpu.filter(close)
    assert_same_hits(table, cpu, z_mm=0.01)
    for name in ("event", "trigger_kev", "true_x_mm", "true_photons", "true_delay_ns"):
        np.testing.assert_allclose(column(table, name), column(cpu, name), rtol=1e-4, atol=1e-3)
    ours, theirs = (np.sort(one["time_ns"].combine_chunks().flatten().to_numpy()) for one in (table, cpu))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_the_cuda_simulator_gives_the_cpus_events(tmp_path):
    # So few slots that the engine has to make more.
    script = f"""
import psloc, psloc.engines.fast.gpu as gpu
gpu.FIRST_SLOTS = 8
for n, (detector, source) in enumerate({CASES}):
    psloc.simulate(source, 80, f"{{n}}.parquet", detector=detector, first_event=1000, seed=5, device="cuda")
"""
    subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_OPT": "1"},
        cwd=tmp_path,
        check=True,
    )
    for n, case in enumerate(CASES):
        assert_like_the_cpu(pq.read_table(tmp_path / f"{n}.parquet"), *case)


def test_the_kernels_compile_to_ptx_in_single_precision(monkeypatch):
    from psloc.engines.fast import gpu

    monkeypatch.setattr(
        "numba.cuda.dispatcher.get_current_device", lambda: type("Device", (), {"compute_capability": (9, 0)})
    )
    fixed, slots = gpu.launch_arguments(Experiment.of("kapae", "F18"), 0), gpu.empty_slots(4, 4, np.empty)
    columns = tuple(np.empty(1, kind) for kind in (np.int32, np.int32, *[np.float32] * 5))
    for one, arguments in ((gpu.decay_kernel, (*fixed, 0, slots)), (gpu.pack_kernel, (slots, columns))):
        types = tuple(map(numba.typeof, arguments))
        ptx, _ = cuda.compile_ptx(one.py_func, types, cc=(9, 0))
        assert ".entry" in ptx
        assert not re.findall(r"(?:mul|fma|div|sqrt)\.\S*f64", ptx)


@pytest.mark.skipif(not cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(("detector", "source"), CASES)
def test_a_real_gpu_gives_the_cpus_distributions(detector, source):
    options = {"detector": detector, "seed": 5}
    tables = (psloc.simulate(source, 1e6, device=device, **options) for device in ("cuda", "cpu"))
    assert max(row["gap"] for row in psloc.validate(*tables)["gaps"]) < 0.002


@pytest.mark.skipif(cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_gpu_that_is_not_there_is_an_error(cli, tmp_path):
    assert "needs an NVIDIA GPU" in cli("simulate --source F18 --events 10 --device cuda -o d.parquet", status=1)
    assert "needs an NVIDIA GPU" in cli("simulate --source F18 --events 10 --device cuda --parts -o d", status=1)
    assert "only the fast engine" in cli(
        "simulate --source F18 --events 10 --device cuda --engine geant4 -o d", status=1
    )
    assert not list(tmp_path.iterdir())
