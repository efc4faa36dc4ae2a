"""Checks a public function's arguments against its annotations, so that a wrong one is named before any work."""

import collections.abc as abc
import difflib
import functools
import inspect
import math
import numbers
import os
import reprlib
import types
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from psloc.core.errors import InputError
from psloc.core.options import ModelKind
from psloc.physics.nuclides import nuclides
from psloc.setup.load_detector import PRESETS
from psloc.setup.source import PHANTOMS

Given = ParamSpec("Given")
Made = TypeVar("Made")

_UNIONS = (Union, types.UnionType)
_LISTS = (abc.Sequence, abc.Iterable, abc.Collection, list, tuple)
_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    os.PathLike: "a path",
}
_METHODS = ("centre", "center", "kmeans", "k-means", "cnn", "posterior", "learned", "window")


class _MismatchError(Exception):
    pass


def _number(value: Any, whole: bool) -> int | float:
    """Python's own, which JSON can hold. A whole number may be written as 1e6."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _MismatchError
    if isinstance(value, numbers.Integral):
        return int(value)
    if math.isnan(value) or (whole and not float(value).is_integer()):
        raise _MismatchError
    return int(float(value)) if whole else float(value)


def _list(value: Any, hints: tuple[Any, ...], is_tuple: bool) -> Any:
    if isinstance(value, str) and hints == (str,):
        return [value]
    if isinstance(value, str | bytes | abc.Mapping | abc.Set) or not np.iterable(value):
        raise _MismatchError
    items = list(value)
    if not is_tuple or not hints or hints[-1] is ...:
        hints = (hints[0] if hints else Any,) * len(items)
    if len(hints) != len(items):
        raise _MismatchError
    converted = [_converted(item, hint) for item, hint in zip(items, hints, strict=True)]
    return tuple(converted) if is_tuple or isinstance(value, tuple) else converted


def _converted(value: Any, hint: Any) -> Any:
    """`value` as the plain type that `hint` names. Which of a Literal's words it is, `options.choose` decides."""
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if isinstance(value, str) and "\0" in value:
        raise _MismatchError
    if kind is Any or Any in (inner if kind in _UNIONS else ()):
        return value
    if kind in _UNIONS:
        for option in inner:
            try:
                return _converted(value, option)
            except _MismatchError:
                continue
        raise _MismatchError
    if kind is bool and isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    if kind in (int, float):
        return _number(value, whole=kind is int)
    if kind in _LISTS:
        return _list(value, inner, is_tuple=kind is tuple)
    if kind is abc.Mapping and isinstance(value, abc.Mapping):
        sides = zip((list(value), list(value.values())), inner, strict=False)
        if any(wanted is str and not isinstance(item, str) for items, wanted in sides for item in items):
            raise _MismatchError
    if kind is Path and isinstance(value, str | os.PathLike):
        return Path(value)
    if kind is Literal:
        kind = type(inner[0])
    if isinstance(kind, type) and not isinstance(value, kind):
        raise _MismatchError
    return value


def _described(hint: Any) -> str:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind in _UNIONS:
        return " or ".join(dict.fromkeys(_described(option) for option in inner if option is not types.NoneType))
    if kind is Literal:
        return f"one of {', '.join(map(str, inner))}"
    if kind in _LISTS:
        length = f" of {len(inner)}" if kind is tuple and inner and inner[-1] is not ... else ""
        return f"a list{length}" + (f" in which each is {_described(inner[0])}" if inner else "")
    if kind is abc.Mapping:
        return "a mapping from text to text" if inner == (str, str) else "a mapping with text as keys"
    return _WORDS.get(kind, f"a {getattr(kind, '__name__', 'value')}")


def _words_of(name: str, hint: Any) -> set[str]:
    """The words that an option takes, and that are unlikely as the whole name of an output."""
    sources = (*nuclides(), *PHANTOMS)
    named = {"method": _METHODS, "model": get_args(ModelKind), "detector": PRESETS, "attenuation": PHANTOMS}
    listed = [word for option in (hint, *get_args(hint)) if get_origin(option) is Literal for word in get_args(option)]
    words = {str(word).lower() for word in (*listed, *(named | {"source": sources, "nuclide": sources}).get(name, ()))}
    return words - {"events", "deposits"}


def _refuse_option_as_output(function: str, output: str, unused: dict[str, Any]) -> None:
    for name, hint in unused.items():
        takes_model = name in ("method", "model") and get_origin(hint) is not Literal
        if output.lower() in _words_of(name, hint) or (takes_model and output.lower().endswith(".safetensors")):
            raise InputError(
                f"{output!r} stands where psloc.{function} takes its output: write {name}={output!r}, "
                f"or output={output!r} for a file of that name"
            )


def _bound(function: abc.Callable[..., Any], given: tuple[Any, ...], named: dict[str, Any]) -> inspect.BoundArguments:
    signature = inspect.signature(function)
    try:
        return signature.bind(*given, **named)
    except TypeError as error:
        unknown = [name for name in named if name not in signature.parameters]
        near = [match for name in unknown for match in difflib.get_close_matches(name, signature.parameters, n=1)]
        by_name = [name for name, one in signature.parameters.items() if one.kind is one.KEYWORD_ONLY]
        advice = f"Did you mean {near[0]}?" if near else f"Its options go by name: {', '.join(by_name) or 'none'}"
        raise InputError(f"psloc.{function.__name__}: {error}. {advice}") from None


def checked(function: abc.Callable[Given, Made]) -> abc.Callable[Given, Made]:
    """Refuse arguments of the wrong type, NaN, and an option in the place of `output`. None means the default."""
    parameters = inspect.signature(function).parameters

    @functools.wraps(function)
    def checking(*given: Given.args, **named: Given.kwargs) -> Made:
        bound, hints = _bound(function, given, named), get_type_hints(function)
        for name, value in bound.arguments.items():
            parameter = parameters[name]
            has_default = parameter.default is not parameter.empty
            if value is None and has_default and types.NoneType not in get_args(hints.get(name)):
                bound.arguments[name] = parameter.default
            elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                try:
                    bound.arguments[name] = _converted(value, hints.get(name, Any))
                except _MismatchError:
                    raise InputError(f"{name} must be {_described(hints[name])}, not {reprlib.repr(value)}") from None
        if isinstance(output := bound.arguments.get("output"), str) and "output" not in named:
            unused = {name: hints.get(name) for name in parameters if name not in bound.arguments}
            _refuse_option_as_output(function.__name__, output, unused)
        return function(*bound.args, **bound.kwargs)

    return checking
