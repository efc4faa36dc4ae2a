"""A wrong argument in Python is named, and a reasonable one works."""

import numpy as np
import pytest

import psloc
from psloc.analyses.pet.grid import Grid
from psloc.data.arguments import checked


@pytest.fixture
def few(events, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return events.slice(0, 50)


@pytest.mark.parametrize(
    ("function", "word", "option"),
    [
        ("locate", "kmeans", "method"),
        ("locate", "CNN", "method"),
        ("locate", "upper", "cut"),
        ("locate", "mine.safetensors", "method"),
        ("train", "cnn", "model"),
        ("show", "posterior", "method"),
        ("scanner", "Na22", "nuclide"),
    ],
)
def test_an_option_in_the_place_of_the_output_is_refused(few, tmp_path, function, word, option):
    with pytest.raises(psloc.InputError, match=f"write {option}='{word}'"):
        getattr(psloc, function)("kapae-pet" if function == "scanner" else few, word)
    assert not list(tmp_path.iterdir())


def test_an_output_may_still_have_an_options_name(few, tmp_path, cli):
    psloc.locate(few, output="cnn", method="centre")
    psloc.locate(few, tmp_path / "posterior", method="centre")
    psloc.locate(few, "centre", method="centre")
    cli("simulate --source F18 --events 50 -o deposits")
    cli("digitize deposits -o events")
    cli("locate events -o kmeans")
    assert {"cnn", "posterior", "centre", "kmeans"} < {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": 3}, "method must be text or a path or a Model, not 3"),
        ({"regions": "no"}, "regions must be True or False"),
        ({"threads": "2"}, "threads must be a whole number"),
        ({"threads": 1.5}, "threads must be a whole number"),
        ({"threads": True}, "threads must be a whole number"),
        ({"cut": 2}, "cut must be one of 1sigma"),
        ({"output": 3}, "output must be text or a path"),
        ({"output": "a\0b"}, "output must be"),
        ({"methd": "cnn"}, "Did you mean method"),
    ],
    ids=str,
)
def test_a_wrong_type_is_named(few, options, cause):
    with pytest.raises(psloc.InputError, match=cause):
        psloc.locate(few, **options)


def test_options_go_by_name(few):
    with pytest.raises(psloc.InputError, match="options go by name: method"):
        psloc.maps(few, "posterior")


def test_none_is_the_default_and_numpy_is_plain_python():
    @checked
    def function(count: int = 3, width: float | None = 1.0, *, place: tuple[float, float] = (0, 0), on: bool = True):
        return count, width, place, on

    assert function(None, None, on=None) == (3, None, (0, 0), True)
    found = function(1e6, np.float32(0.5), place=np.arange(2), on=np.False_)
    assert repr(found) == "(1000000, 0.5, (0, 1), False)"
    for options in ({"width": float("nan")}, {"place": 1}, {"place": "12"}, {"place": (1, 2, 3)}, {"place": (1, None)}):
        with pytest.raises(psloc.InputError, match=f"{next(iter(options))} must be"):
            function(**options)


@pytest.mark.parametrize("position", [3, "123", (1, 2), (0, 0, None), (0, 0, np.nan), (True, 0, 0), {1, 2, 3}], ids=str)
def test_a_position_is_three_numbers(position):
    with pytest.raises(psloc.InputError, match="position"):
        psloc.simulate("F18", 1, position=position)


def test_detectors_sources_and_voxels():
    assert psloc.simulate("F18", 9, detector=None, seed=1).equals(psloc.simulate("F18", 9, seed=1), check_metadata=True)
    for wrong in (3, ["kapae"], "k" * 5000, "{kapae}"):
        with pytest.raises(psloc.InputError, match="detector"):
            psloc.simulate("F18", 1, detector=wrong)
    with pytest.raises(psloc.InputError, match="source"):
        psloc.simulate(None, 1)
    scanner = psloc.load_detector("kapae-pet")
    assert Grid.of(scanner, 1) == Grid.of(scanner, np.ones(3))
    for wrong in ("111", float("nan"), (1, 1), (1, 1, None)):
        with pytest.raises(psloc.InputError, match="a voxel needs"):
            Grid.of(scanner, wrong)


def test_show_draws_a_mapping():
    assert psloc.show({"crystals": {"count": 6}}).axes
