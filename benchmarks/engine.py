"""The fast engine against Geant4: python -m benchmarks.engine [whole|gaps|transfer]."""

import os
from pathlib import Path

import psloc
from benchmarks.measure import command, run_parts
from tools.make_geant4_histograms import CASES, gaps_to_stored


def whole(folder: Path) -> None:
    """The command, with start-up and its Parquet file, from an empty cache of kernels."""
    from psloc.engines.experiment import Experiment
    from psloc.engines.geant4.engine import baseline_rate

    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")

    def simulate(source: str, events: float, threads: int) -> tuple[float, float]:
        (folder / "out").unlink(missing_ok=True)
        return command(
            "simulate",
            "--source",
            source,
            "--events",
            events,
            "--threads",
            threads,
            "-o",
            folder / "out",
            cores=threads,
        )

    first, later = simulate("F18", 10, 1)[0], simulate("F18", 10, 1)[0]
    print(f"first call {first:.1f} s, later calls {later:.2f} s")
    for source in ("F18", "Na22"):
        geant4 = baseline_rate(Experiment.of("kapae", source), 20_000)
        (one, peak), (two, _) = simulate(source, 1e7, 1), simulate(source, 1e7, 2)
        print(f"{source}: 1e7 in {one:.1f} s and {peak:.2f} GB, {1e7 / one / geant4:.0f} times Geant4's {geant4:.0f}/s")
        print(f"{source}: two threads give {(one - later) / (two - later):.2f} times one")
    print("1e8 on two threads: {:.0f} s and {:.2f} GB".format(*simulate("F18", 1e8, 2)))


def gaps(folder: Path) -> None:
    """A million decays against the tests' Geant4 histograms, and the speed ratios in the default, physical mode."""
    from psloc.design.validate.validate import speed_ratio
    from psloc.engines.experiment import Experiment

    for case, (detector, source, position) in CASES.items():
        worst = max(gaps_to_stored(case, 1_000_000, seed=2), key=lambda row: row.gap)
        speed = speed_ratio(Experiment.of(detector, source, position), 10_000)
        words = ["--detector", detector, "--source", source, *(["--position", *position] if position else [])]
        cost = command("simulate", *words, "--events", 1e7, "--threads", 1, "-o", folder / "out", "--force", cores=1)
        print(f"{case}: worst gap {worst['gap']:.4f} ({worst.observable}, {worst.sizes[1]} values)", end=", ")
        print("{fast_per_s:.0f}/s against {geant4_per_s:.0f}/s is {ratio:.0f} times".format(**speed), end=", ")
        print(f"and the whole command {1e7 / cost.seconds / speed.geant4_per_s:.0f} times", flush=True)


def transfer(_: Path) -> None:
    """The shipped CNNs, which were trained on the fast engine, on each engine's events."""
    for detector, source in (("kapae", "F18"), ("kapae-aerogel", "Na22")):
        for engine, decays in (("fast", 1e6), ("geant4", 2e5)):
            deposits = psloc.simulate(source, decays, detector=detector, engine=engine, decay="2gamma", seed=1)
            row = psloc.evaluate(psloc.locate(psloc.digitize(deposits, seed=1), method="cnn"))["rmse"][1]
            print(detector, source, engine, "{rmse_mm:.3f} ± {error_mm:.3f} mm".format(**row), flush=True)


if __name__ == "__main__":
    run_parts(whole, gaps, transfer)
