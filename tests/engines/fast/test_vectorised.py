"""The engine's speed rests on LLVM vectorising its stepping loops, which one careless line can stop."""

import json
import os
import platform
import re
import subprocess
import sys

import numba
import pytest

from psloc.engines.experiment import Experiment
from psloc.engines.fast import waves
from psloc.engines.fast.engine import FastEngine

DETECTORS = {"F18": "kapae", "mouse": "kapae-pet"}
ARITHMETIC = re.compile(r"= f(?:add|sub|mul|div)(?: [a-z]+)*? (?:<(\d+) x )?(float|double)\b")
# These look like vector instructions, but become a call of the C library for each lane.
LIBRARY_CALL = re.compile(r"@(?:llvm\.)?(?:log|exp|pow|a?sin|a?cos|a?tan)[\w.]*")


def arithmetic_of(loop, *arguments):
    """How many numbers the loop's instructions compute: in vectors of 8 or more floats, and in all."""
    types = tuple(map(numba.typeof, arguments))
    loop.compile(types)
    (body,) = re.findall(rf"^define [^\n]*@_ZN5psloc[^\n]*{loop.__name__}.*?^}}", loop.inspect_llvm(types), re.S | re.M)
    assert not LIBRARY_CALL.findall(body), f"{loop.__name__} calls the C library: use kernels.functions"
    found = [(int(lanes or 1), kind) for lanes, kind in ARITHMETIC.findall(body)]
    in_vectors = sum(lanes for lanes, kind in found if lanes >= 8 and kind == "float")
    return in_vectors, sum(lanes for lanes, _ in found)


def stepping_loops(source):
    engine = FastEngine(Experiment.of(DETECTORS[source], source), 0)
    world, (charged, photons, _) = engine.tables[0][0], (record[0] for record in engine._working_records())
    return {
        f"charged, {source}": arithmetic_of(waves._step_all_charged, engine.geometry, world, charged),
        f"photons, {source}": arithmetic_of(waves._step_all_photons, engine.geometry, engine.shells, world, photons),
    }


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="LLVM has only this machine's target")
@pytest.mark.parametrize(
    ("processor", "sources", "least_share"),
    [
        ("skylake-avx512", ["F18", "mouse"], 0.97),
        # AVX2 without fast gathers: what depends on a look-up stays scalar, and a phantom's loops do not vectorise.
        ("znver3", ["F18"], 0.75),
    ],
    ids=["AVX-512", "AVX2"],
)
def test_the_stepping_loops_vectorise(tmp_path, processor, sources, least_share):
    """They are compiled for the processor and never run, so the machine need not have its instructions."""
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, __file__, *sources], env=os.environ | target)
    shares = {name: in_vectors / total for name, (in_vectors, total) in json.loads(printed).items()}
    assert len(shares) == 2 * len(sources)
    assert min(shares.values()) > least_share, shares


if __name__ == "__main__":
    print(json.dumps({name: counts for source in sys.argv[1:] for name, counts in stepping_loops(source).items()}))
