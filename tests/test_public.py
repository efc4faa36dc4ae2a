"""What editors and mypy see of the public functions."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, get_args, get_overloads, get_type_hints

import pytest

import psloc

FUNCTIONS = [getattr(psloc, name) for name in psloc.__all__ if name[0].islower()]

# Each line that mypy must refuse ends in the error's code.
PROGRAM = """
from pathlib import Path
from typing import assert_type

import numpy as np

import psloc

events = psloc.digitize(psloc.simulate("Na22", 1e4, detector="kapae-aerogel"))
print(psloc.classify(events)["p_three_photon"], psloc.read("hits.csv").num_rows)
assert_type(psloc.simulate("F18", 1e4, "deposits.parquet", seed=1), Path)
assert_type(psloc.evaluate(psloc.locate(events)).rmse[1].rmse_mm, float)
assert_type(psloc.lifetime(events).components[0].lifetime_ns, float)
assert_type(psloc.run("asymmetry", "Na22", 1e6).coefficient, float)
assert_type(psloc.image(events).results.total, float)
psloc.evaluate(psloc.locate(events)).figure().savefig("scores.pdf")
assert_type(psloc.train(source="F18", position=np.zeros(3)), psloc.Model)
psloc.simulate("F18", 1e4, sed=1)  # call-overload
psloc.locate(events, cut="3sigma")  # call-overload
psloc.train(minutes="five")  # arg-type
psloc.asymmetry(events).coeficient  # attr-defined
psloc.simulat  # attr-defined
"""


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_function_spells_out_its_options(function):
    parameters = inspect.signature(function).parameters
    assert all(one.kind is not one.VAR_KEYWORD and one.annotation is not one.empty for one in parameters.values())
    hints = get_type_hints(function)
    assert hints["return"] is not Any or get_overloads(function)

    options = {name: hints[name] for name, one in parameters.items() if one.kind is one.KEYWORD_ONLY}
    for overload in get_overloads(function):
        (declared,) = get_args(overload.__annotations__["options"])
        assert get_type_hints(declared) == options


def test_mypy_checks_a_users_program(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "src", program]
    printed = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    found = {int(line): code for line, code in re.findall(r"program.py:(\d+): error: .*\[(.+)\]", printed)}
    lines = enumerate(PROGRAM.split("\n"), 1)
    assert found == {number: line.split("# ")[1] for number, line in lines if "# " in line}, printed
