"""Finding and installing the four data sets that Geant4 needs. Only `setup_geant4` downloads anything."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import IO, NamedTuple, cast

from psloc.core.errors import SetupError, require_extra
from psloc.data.arguments import checked


class DataSet(NamedTuple):
    name: str
    version: str
    variable: str
    md5: str


# The versions that Geant4 11.4 expects, with the checksums that it publishes.
DATA_SETS = (
    DataSet("EMLOW", "8.8", "G4LEDATA", "328330009df633f7e9b3a9f445745298"),
    DataSet("ENSDFSTATE", "3.0", "G4ENSDFSTATEDATA", "c500728534ce3e9fb2fefa0112eb3a74"),
    DataSet("PhotonEvaporation", "6.1.2", "G4LEVELGAMMADATA", "d80ba9bdefcf9e23487a26adfa273304"),
    DataSet("RadioactiveDecay", "6.1.2", "G4RADIOACTIVEDATA", "20d494f73d4bddabd7fab5c06a58895c"),
)
DOWNLOADS = "https://cern.ch/geant4-data/datasets"


def _home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "psloc" / "geant4"


def _find(wanted: DataSet, roots: list[Path]) -> Path | None:
    """Geant4's own installer prefixes some folders with G4, and conda's prefixes none."""
    for root in roots:
        for folder in (root, root / "share/Geant4/data"):
            for prefix in ("G4", ""):
                if (found := folder / f"{prefix}{wanted.name}{wanted.version}").is_dir():
                    return found.resolve()
    return None


def _locate_all(roots: list[Path] | None = None) -> dict[DataSet, Path | None]:
    if roots is None:
        roots = [Path(os.environ[wanted.variable]).parent for wanted in DATA_SETS if os.environ.get(wanted.variable)]
        roots += [Path(os.environ[name]) for name in ("GEANT4_DATA_DIR", "CONDA_PREFIX") if os.environ.get(name)]
        roots += [_home(), _home() / "conda", Path(sys.prefix), Path.home() / ".geant4_pybind"]
    return {wanted: _find(wanted, roots) for wanted in DATA_SETS}


def _missing(found: dict[DataSet, Path | None]) -> str:
    return ", ".join(f"{wanted.name} {wanted.version}" for wanted, folder in found.items() if folder is None)


def worker_environment() -> dict[str, str]:
    """The variables with which Geant4 finds its data, and so neither prompts nor downloads."""
    require_extra("geant4", "geant4_pybind")
    found = _locate_all()
    if missing := _missing(found):
        raise SetupError(f"Geant4's data is missing ({missing}): run psloc setup-geant4")
    variables = {wanted.variable: str(folder) for wanted, folder in found.items()}
    return variables | {"GEANT4_DATA_DIR": str(Path(variables["G4LEDATA"]).parent)}


@checked
def setup_geant4(existing: str | PathLike[str] | None = None) -> dict[str, str]:
    """Make Geant4's data ready, and return the variables that point at it.

    Data that is already in a usual place is used as it is. `existing` names another installation, which is remembered.
    Otherwise 0.8 GB is installed, from conda-forge if conda, mamba or micromamba is on the path, and else from CERN.
    """
    require_extra("geant4", "geant4_pybind")
    if existing is not None:
        _link(Path(existing))
    elif lacking := [wanted for wanted, folder in _locate_all().items() if folder is None]:
        _require_free(lacking)
        logging.getLogger("psloc").warning("Installing Geant4's data (0.8 GB) in %s", _home())
        if conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
            _install_with(conda, lacking)
        else:
            for wanted in lacking:
                _download(wanted)
    return worker_environment()


def _place(wanted: DataSet) -> Path:
    return _home() / f"G4{wanted.name}{wanted.version}"


def _require_free(data_sets: Iterable[DataSet]) -> None:
    """A link to an installation may be replaced. A file or a folder never is, since it may be the user's."""
    for place in map(_place, data_sets):
        if place.exists() and not place.is_symlink():
            raise SetupError(f"{place} is in the way of Geant4's data: move it, and run psloc setup-geant4 again")
    _home().mkdir(parents=True, exist_ok=True)


def _cleared(wanted: DataSet) -> Path:
    """The data set's place, without any link that stood there."""
    if (place := _place(wanted)).is_symlink():
        place.unlink()
    return place


def _link(root: Path) -> None:
    found = _locate_all([root])
    if missing := _missing(found):
        raise SetupError(f"{root} lacks these Geant4 data sets: {missing}")
    changed = {wanted: folder for wanted, folder in found.items() if folder and _place(wanted).resolve() != folder}
    _require_free(changed)
    for wanted, folder in changed.items():
        _cleared(wanted).symlink_to(folder)


def _move_in(wanted: DataSet, aside: Path, origin: str) -> None:
    """Data is unpacked aside and then moved, so that half a data set is never found."""
    folder = _find(wanted, [aside])
    if folder is None:
        raise SetupError(f"{origin} gave no {wanted.name} {wanted.version}: name an installation with --from")
    folder.rename(_cleared(wanted))


def _install_with(conda: str, data_sets: list[DataSet]) -> None:
    packages = [f"geant4-data-{wanted.name.lower()}={wanted.version}" for wanted in data_sets]
    with tempfile.TemporaryDirectory(dir=_home()) as aside:
        prefix = Path(aside) / "conda"
        command = [conda, "create", "-y", "-q", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
        done = subprocess.run(command + packages, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise SetupError(f"{Path(conda).name} could not install Geant4's data: {done.stderr.strip()[-600:]}")
        for wanted in data_sets:
            _move_in(wanted, prefix, Path(conda).name)


def _download(wanted: DataSet) -> None:
    url = f"{DOWNLOADS}/G4{wanted.name}.{wanted.version}.tar.gz"
    with tempfile.TemporaryDirectory(dir=_home()) as aside, tempfile.TemporaryFile(dir=aside) as archive:
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                shutil.copyfileobj(response, archive)
        except OSError as error:
            raise SetupError(f"could not download {url}: {error}") from None
        archive.seek(0)
        if hashlib.file_digest(archive, "md5").hexdigest() != wanted.md5:
            raise SetupError(f"{url} arrived damaged: run psloc setup-geant4 again")
        archive.seek(0)
        _unpack(archive, Path(aside), url)
        _move_in(wanted, Path(aside), url)


def _unpack(archive: IO[bytes], folder: Path, url: str) -> None:
    """Plain files only, without their owners and modes. `tarfile` has no filter for that before Python 3.11.4."""
    with tarfile.open(fileobj=archive) as tar:
        for member in tar:
            if member.isdir():
                continue
            target = (folder / member.name).resolve()
            if not (member.isfile() and target.is_relative_to(folder.resolve())):
                raise SetupError(f"{url} holds {member.name}, which is no plain file within it: use conda or --from")
            target.parent.mkdir(parents=True, exist_ok=True)
            with cast(IO[bytes], tar.extractfile(member)) as packed, target.open("wb") as file:
                shutil.copyfileobj(packed, file)
