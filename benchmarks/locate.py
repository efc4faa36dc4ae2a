"""The estimators against what a user would write: python -m benchmarks.locate [speed|recipe]."""

import sys
import time
from pathlib import Path

import psloc
from benchmarks.measure import command, run_parts


def plain_pytorch(path: str) -> None:
    """The shipped CNN as a notebook would run it: read, fill images, infer in batches in float32, write."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import torch

    from psloc.analyses.locate.cnn import Cnn
    from psloc.core.columns import Hits
    from psloc.models.card import Model
    from psloc.models.matching import SHIPPED
    from psloc.readout.topview import top_views

    torch.set_num_threads(1)
    network = Cnn.restored(Model.load(SHIPPED / "cnn-kapae-F18.safetensors"))
    layers, found = network.layers.to(memory_format=torch.contiguous_format), []
    with torch.inference_mode():
        for batch in pq.ParquetFile(path).iter_batches(1024):
            found.append(
                layers(torch.from_numpy(top_views(Hits.of(batch), network.card.detector, "upper"))[:, None] / 511)
            )
    pq.write_table(pa.table(dict(zip("xy", torch.cat(found).T.numpy(), strict=True))), f"{path}.plain")


def scikit_learn(events: str) -> None:
    import numpy as np
    from sklearn.cluster import KMeans

    random = np.random.default_rng(0)
    for _ in range(int(events)):
        KMeans(1).fit(random.random((3, 2)), sample_weight=random.random(3))


def _events(folder: Path, source: str, detector: str, decays: float) -> Path:
    command(
        "simulate", "--source", source, "--detector", detector, "--events", decays, "-o", folder / "deposits", "--force"
    )
    command("digitize", folder / "deposits", "-o", folder / "events", "--force")
    return folder / "events"


def speed(folder: Path) -> None:
    """File to file on one core, start-up included, for a million events and then for ten million."""
    events, out = _events(folder, "F18", "kapae", 1.325e6), ("-o", folder / "out", "--force")
    plain = command("plain_pytorch", events, cores=1, module="benchmarks.locate").seconds
    for method in ("posterior", "cnn"):
        seconds = command("locate", events, "--method", method, *out, cores=1).seconds
        print(f"{method}: {seconds:.1f} s, {plain / seconds:.2f} times plain PyTorch's {plain:.1f} s")
    print(f"classify: {command('classify', events, *out, cores=1).seconds:.1f} s")
    few, many = (command("scikit_learn", count, cores=1, module="benchmarks.locate").seconds for count in (1, 10_001))
    events = _events(folder, "F18", "kapae", 1.325e7)
    seconds = command("locate", events, "--method", "kmeans", *out, cores=1).seconds
    print(
        f"kmeans: 1e7 events in {seconds:.1f} s, {(many - few) / 1e4 / (seconds / 1e7):.0f} times scikit-learn per "
        "event"
    )
    print("posterior on all cores: 1e7 events in {:.0f} s and {:.2f} GB".format(*command("locate", events, *out)))


def recipe(_: Path) -> None:
    """The paper's recipe on a million decays, and the posterior on the same images in a tenth of its CPU time."""
    events, test = (psloc.digitize(psloc.simulate("F18", 1e6, decay="2gamma", seed=seed), seed=seed) for seed in (1, 2))
    common = {"cut": "upper", "try_faults": False, "seed": 1, "threads": 1}
    started = time.process_time()
    cnn = psloc.train(events, model="cnn", recipe="paper", **common)
    middle = time.process_time()
    posterior = psloc.train(events, inputs="image", **common)
    print(
        f"CPU seconds: the CNN {middle - started:.0f} in {cnn.card.training['rounds']} epochs, the posterior "
        f"{time.process_time() - middle:.0f}"
    )
    for row in psloc.evaluate([psloc.locate(test, method=model, threads=1) for model in (cnn, posterior)])["rmse"]:
        print("{method}: {rmse_mm:.3f} ± {error_mm:.3f} mm".format(**row))


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] in ("plain_pytorch", "scikit_learn"):
        {"plain_pytorch": plain_pytorch, "scikit_learn": scikit_learn}[sys.argv[1]](sys.argv[2])
    else:
        run_parts(speed, recipe)
