"""How kernels are compiled and cached. Importing this module loads Numba."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# A NumPy structured scalar, whose fields a kernel reads and writes as attributes.
Record = Any

# Nothing is reordered or approximated, but a kernel must never make a NaN or an infinity that it then uses.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "nsz", "nnan", "ninf"}, "_nrt": False}
# A kernel calls into its own folder and these, and no other.
_SHARED_FOLDERS = ("geometry", "kernels", "physics")


def inline(function: Function) -> Function:
    """A helper that is compiled into each of its callers."""
    helper = numba.njit(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(_single_precision(function))
    # Numba would compile it anew for each constant that it is called with.
    template_for = helper.get_call_template
    helper.get_call_template = lambda kinds, named: template_for(tuple(map(numba.types.unliteral, kinds)), named)
    return helper


def routine(function: Function) -> Function:
    """A larger piece of a kernel, which stays a function of its own."""
    return numba.njit(forceinline=False, no_cfunc_wrapper=True, **_OPTIONS)(_single_precision(function))


def kernel(function: Function) -> Function:
    """An entry point. It releases the GIL, allocates nothing, and is kept on disk between runs."""
    # Numba's cache would miss an update to a file that the kernel calls into, so the sources' digest joins its name.
    function.__qualname__ += f"_{_sources_digest(function.__module__.split('.')[1])}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(_single_precision(function))
    # Numba finds no place for a cache if neither the package nor the home folder can be written.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def _single_precision(function: Function) -> Function:
    """Make the function's float literals float32, so that `0.5 * x` does not widen `x` and halve the SIMD lanes.

    Numba still widens a float32 that meets an integer or a global Python float: write 2.0, and use `single`.
    """

    def narrowed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(narrowed, value))
        return np.float32(value) if isinstance(value, float) else value

    function.__code__ = function.__code__.replace(co_consts=narrowed(function.__code__.co_consts))
    return function


# np.float32, typed as what it stands for.
single: Callable[[Any], float] = cast(Any, np.float32)


@cache
def _sources_digest(own: str) -> str:
    package = Path(__file__).parents[1]
    paths = sorted(path for folder in (*_SHARED_FOLDERS, own) for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


class _Announcer(event.Listener):
    """Says once that a pause is the compiler's."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("psloc."):
            self.said = True
            logging.getLogger("psloc").warning(
                "Compiling for this machine. This happens once and takes under a minute."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
