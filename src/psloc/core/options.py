"""The choices and limits that the commands and the functions share."""

import hashlib
import json
import secrets
from collections.abc import Collection
from typing import Any, Literal, TypedDict, get_args

from psloc.core.errors import InputError

Cut = Literal["1sigma", "2sigma", "upper", "none"]
EngineName = Literal["fast", "geant4"]
Device = Literal["cpu", "cuda"]
Decay = Literal["physical", "2gamma", "3gamma"]
Level = Literal["spectra", "amplitudes", "singles", "deposits", "events", "positions", "classes"]
Locator = Literal["cnn", "posterior"]
ImportLevel = Literal["deposits", "events"]
Analysis = Literal["digitize", "locate", "classify", "lifetime", "asymmetry", "image"]
Clock = Literal["film", "prompt"]
Recipe = Literal["quick", "paper"]
# Each sees what the one before it does, and more.
Inputs = Literal["image", "crystals", "crystals+z", "hits"]
# A scheduler's address, or a `dask.distributed.Client`, which is not imported for a type's sake.
Scheduler = str | Any

# The kinds of model, and where each one's `Task` is. It is imported when it is needed.
ModelKind = Literal["cnn", "posterior", "classifier", "interactions"]
MODEL_TASKS = {
    "cnn": "psloc.analyses.locate.tasks:CnnTask",
    "posterior": "psloc.analyses.locate.tasks:PosteriorTask",
    "classifier": "psloc.analyses.positronium.task:ClassifierTask",
    "interactions": "psloc.analyses.pet.task:InteractionsTask",
}
DEFAULT_MODEL: ModelKind = "posterior"

CUTS: tuple[Cut, ...] = get_args(Cut)
# How often `image` updates its image by default.
UPDATES = 64
# The boards and channels that a CoMPASS file can have. The default channel map has smaller boards while they suffice.
MOST_BOARDS, MOST_PER_BOARD, CHANNELS_PER_BOARD = 256, 1024, 64
MAX_EVENTS = 10**12
MAX_SEED = 2**63 - 1
MAX_THREADS = 1024


class Local(TypedDict, total=False):
    """The keywords that say how a function runs, for a caller that hands them on. They make an `Execution`."""

    threads: int | None
    force: bool


class OnCluster(Local, total=False):
    scheduler: Scheduler | None


class InParts(OnCluster, total=False):
    parts: bool


class Simulated(InParts, total=False):
    """With the keywords that `simulate` and `run` share."""

    engine: EngineName
    decay: Decay
    cpt: float
    position: Collection[float] | None
    seed: int | None
    device: Device


def choose(name: str, value: str, choices: Any) -> Any:
    """The member of the Literal type `choices` that `value` names, in any letter case."""
    allowed = get_args(choices)
    if str(value).lower() not in allowed:
        raise InputError(f"unknown {name} {value!r}: choose from {', '.join(allowed)}")
    return str(value).lower()


def whole_number(name: str, value: float, least: int, most: int) -> int:
    """`value` as an int, so that 1e6 is a million."""
    if isinstance(value, str) or not least <= value <= most or value != int(value):
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def resolve_seed(seed: int | None) -> int:
    """The user's seed, or a fresh one that JSON readers still hold exactly."""
    return secrets.randbits(53) if seed is None else whole_number("the seed", seed, 0, MAX_SEED)


def private_seed(seed: int, purpose: str) -> int:
    """A seed for a simulation of psloc's own, which shares no event with a file that the user made with `seed`."""
    return int.from_bytes(hashlib.sha256(f"{purpose} {seed}".encode()).digest()[:8], "little") >> 1


def as_list(given: Any) -> list[Any]:
    """Several paths, tables or names, from one or from a list of them."""
    return list(given) if isinstance(given, list | tuple) else [given]


def as_json(results: Any) -> str:
    """With NumPy's arrays and numbers as plain ones."""
    return json.dumps(results, indent=1, default=lambda value: value.tolist())


def channels_per_board(channels: int) -> int:
    return CHANNELS_PER_BOARD if channels <= MOST_BOARDS * CHANNELS_PER_BOARD else MOST_PER_BOARD
