"""Every command and its Python twin: python -m benchmarks.everything [SIZE ...] [COMMAND ...].

A size is a number of decays, by default 1e3, 1e6 and 1e7. A command's time has its start-up in it. Its twin's is that
of the call alone, in a fresh process that has imported the function. Both read and write files.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import Cost, command

SIZES = (1e3, 1e6, 1e7)
GAMMAS = {"source": "Na22", "detector": "kapae-cpt"}


class Case(NamedTuple):
    """`first` is the argument that has no option's name. N stands for the size. Outside `sizes`, it makes no sense."""

    words: str
    first: Any
    options: dict[str, Any]
    sizes: tuple[float, float] = (0, 1e9)
    # Its output is a later case's input.
    is_kept: bool = False
    peer: str | None = None


CASES = (
    Case(
        "simulate",
        None,
        {"source": "F18", "detector": "kapae-aerogel", "events": "N", "output": "deposits"},
        is_kept=True,
        peer="geant4",
    ),
    Case("digitize", "deposits", {"output": "events"}, is_kept=True, peer="numpy"),
    Case("locate kmeans", "events", {"method": "kmeans", "output": "out"}, peer="scikit_learn"),
    Case("locate posterior", "events", {"output": "positions"}, is_kept=True, peer="plain_pytorch"),
    Case("evaluate", "positions", {}),
    Case("classify", "events", {"output": "out"}),
    Case("lifetime", "events", {"components": 1}, (1e4, 1e9)),
    Case("train", "events", {"epochs": 1, "output": "out"}, (0, 1e6)),
    Case("info", "events", {}),
    Case("show", "positions", {"output": "out.png"}),
    Case("validate", ["deposits", "deposits"], {"output": "out"}),
    Case("export ROOT", "events", {"output": "out.root"}),
    Case("export CSV", "deposits", {"output": "hits.csv"}, is_kept=True),
    Case("import CSV", ["hits.csv"], {"detector": "kapae-aerogel", "output": "out"}),
    Case("export raw run", "deposits", {"gain_spread": 0.1, "output": "run.BIN"}, is_kept=True),
    Case(
        "calibrate",
        ["run.BIN"],
        {"source": "F18", "detector": "kapae-aerogel", "output": "calibration"},
        (1e5, 1e9),
        True,
    ),
    Case("import raw run", ["run.BIN"], {"calibration": "calibration", "output": "out"}, (1e5, 1e9)),
    Case("channel-map", None, {"output": "out"}, (0, 1e3)),
    Case("run digitize", "digitize", GAMMAS | {"events": "N", "output": "spins"}, is_kept=True),
    Case("asymmetry", "spins", {}, (1e6, 1e6)),
    Case("run digitize, phantom", "digitize", {"source": "rods", "events": "N", "output": "scan"}, is_kept=True),
    Case("image", "scan", {"attenuation": "rods", "output": "out.nii.gz"}),
    Case(
        "scan", None, {"vary": "crystals.material=LYSO", "source": "Ga68", "decays": "N", "output": "out"}, (1e3, 1e6)
    ),
    Case("scanner", None, {"events": "N", "output": "out"}, (1e6, 1e6)),
    Case("reproduce", None, {"events": "N", "output": "out"}, (0, 1e3)),
)


def twin(name: str, first: str, options: str) -> None:
    import psloc

    function, given = getattr(psloc, name.replace("import", "read").replace("-", "_")), json.loads(first)
    given = given if name == "validate" else [] if given is None else [given]
    started = time.perf_counter()
    function(*given, **json.loads(options))
    Path("seconds").write_text(str(time.perf_counter() - started))


def geant4(size: str) -> None:
    from psloc.engines.experiment import Experiment
    from psloc.engines.geant4.engine import baseline_rate

    rate = baseline_rate(Experiment.of("kapae-aerogel", "F18"), 10_000) * len(os.sched_getaffinity(0))
    Path("seconds").write_text(str(float(size) / rate))


def numpy(_: str) -> None:
    """The digitiser as a notebook would have it, without the times."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, random = pq.read_table("deposits").combine_chunks(), np.random.default_rng(0)
    film = table["trigger_kev"].to_numpy()
    table = table.filter(random.normal(film, np.sqrt(3.125 * film)) > 20).combine_chunks()
    energy, z = (table[name].chunk(0) for name in ("energy_kev", "z_mm"))
    root = np.sqrt(energy.values.to_numpy() / 511)
    for index, column, sigma in ((2, energy, 52 * root), (3, z, 10 / root)):
        smeared = pa.ListArray.from_arrays(column.offsets, np.float32(random.normal(column.values, sigma)))
        table = table.set_column(index, table.column_names[index], smeared)
    pq.write_table(table, "out")


def scikit_learn(size: str) -> None:
    from benchmarks import locate

    locate.scikit_learn("1")
    started = time.perf_counter()
    locate.scikit_learn("1000")
    Path("seconds").write_text(str((time.perf_counter() - started) * float(size) / 1000))


def plain_pytorch(_: str) -> None:
    """Of at most 200,000 events, and scaled from there."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from benchmarks import locate

    file = pq.ParquetFile("events")
    some = pa.table(next(file.iter_batches(200_000)))
    pq.write_table(some, "out")
    started = time.perf_counter()
    locate.plain_pytorch("out")
    Path("seconds").write_text(str((time.perf_counter() - started) * file.metadata.num_rows / len(some)))


def _child(*words: object) -> Cost:
    """Where the child has timed itself, that time counts."""
    cost = command(*words, module="benchmarks.everything", quiet=True)
    return cost._replace(seconds=float(Path("seconds").read_text())) if Path("seconds").exists() else cost


def _clear(*patterns: str) -> None:
    for path in (path for pattern in patterns for path in Path().glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def measure(case: Case, size: float, is_wanted: bool) -> str:
    name, options = case.words.split()[0], {key: size if value == "N" else value for key, value in case.options.items()}
    words = [name, *([case.first] if isinstance(case.first, str) else case.first or [])]
    words += [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)]
    if size == min(SIZES):
        # The first call compiles its kernels.
        command(*words, quiet=True)
        _clear("out*", f"{Path(options.get('output', 'out')).stem}*")
    own = command(*words, quiet=True)
    if not is_wanted:
        return ""
    _clear("out*", f"{Path(options.get('output', 'out')).stem}*")
    called = _child("twin", name, json.dumps(case.first), json.dumps(options))
    _clear("out*", "seconds")
    against = ""
    if case.peer and size >= 1e6:
        against = f"{_child(case.peer, size).seconds / own.seconds:,.1f} times {case.peer.replace('_', ' ')}"
        _clear("out*", "seconds")
    return f"| {case.words} | {size:.0e} | {own.seconds:.2f} | {called.seconds:.2f} | {own.peak_gb:.2f} | {against} |"


def main(words: list[str]) -> None:
    sizes, names = (
        [float(word) for word in words if word[0].isdigit()],
        [word for word in words if not word[0].isdigit()],
    )
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    print("| Command | Decays | Command (s) | Python (s) | Peak (GB) | Against its peer |\n|---|---|---|---|---|---|")
    print(f"| --help | | {min(command('--help', quiet=True).seconds for _ in range(3)):.2f} | | | |")
    for size in sizes or SIZES:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            for case in CASES:
                is_wanted = not names or case.words.split()[0] in names
                if case.sizes[0] <= size <= case.sizes[1] and (is_wanted or case.is_kept):
                    print(measure(case, size, is_wanted), end="\n" * is_wanted, flush=True)


if __name__ == "__main__":
    children = {function.__name__: function for function in (twin, geant4, numpy, scikit_learn, plain_pytorch)}
    children[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in children else main(sys.argv[1:])
