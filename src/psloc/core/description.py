"""The base of every frozen, validated description, and the TOML files that hold them."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator

from psloc.core.errors import InputError

MAX_TOML_BYTES = 1_000_000


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


Number = Annotated[float, BeforeValidator(_not_boolean)]
Count = Annotated[int, BeforeValidator(_not_boolean)]
NonNegative = Annotated[Number, Field(ge=0, le=10_000)]
AnyCase = BeforeValidator(lambda word: str(word).strip().lower())


def added(default: Any, **limits: Any) -> Any:
    """A key that is only written where it is used, so that a file without it is as psloc 0.1.0 wrote it."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


class Description(BaseModel):
    """Immutable typed data, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """Take keys in any letter case, and name the nearest to one that is unknown."""
        if not isinstance(given, Mapping):
            return given
        folded = {}
        for key, value in given.items():
            name = str(key).lower()
            if name in folded:
                raise ValueError(f"the key {name!r} is given twice")
            if name not in cls.model_fields:
                near = difflib.get_close_matches(name, cls.model_fields, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}: {hint}")
            folded[name] = value
        return folded

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        """Validate `given`, with an error that names `where` it came from and each key at fault."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                key = ".".join(map(str, fault["loc"]))
                text = fault["msg"].removeprefix("Value error, ")
                if fault["type"] not in ("value_error", "missing"):
                    text = f"{text[0].lower()}{text[1:]}, not {fault['input']!r:.60}"
                faults.append(f"{key}: {text}" if key else text)
            raise InputError(f"{where}: {'; '.join(faults)}") from None


def some_keys_of(whole: type[Description], module: str) -> type[Description]:
    """A description that has any of `whole`'s keys, with the same limits. Its dump has only those that were given.

    `module` must keep it under the name of `whole` with "Own" before it, so that it can be sent to a worker.
    """
    keys: dict[str, Any] = {
        name: (Annotated[field.annotation, Field(), *field.metadata] | None, added(None))
        for name, field in whole.model_fields.items()
    }
    return create_model(f"Own{whole.__name__}", __base__=Description, __module__=module, **keys)


def read_toml(path: Path, what: str) -> dict[str, Any]:
    """The tables of a detector or phantom file. One that gives no `name` has the file's."""
    if path.stat().st_size > MAX_TOML_BYTES:
        raise InputError(f"{path} is over {MAX_TOML_BYTES:,} bytes, so it is not a {what} file")
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML must be: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if not tables:
        raise InputError(f"{path} has no keys, so it describes no {what}")
    return tables | ({} if any(key.lower() == "name" for key in tables) else {"name": path.stem})


def differences(first: BaseModel, second: BaseModel) -> list[str]:
    """The keys in which two descriptions differ, each as 'key is first, not second'."""
    found = []
    for key in type(first).model_fields:
        ours, theirs = getattr(first, key), getattr(second, key)
        if isinstance(ours, BaseModel) and isinstance(theirs, BaseModel):
            found += [f"{key}.{inner}" for inner in differences(ours, theirs)]
        elif isinstance(ours, BaseModel) or isinstance(theirs, BaseModel):
            found.append(f"[{key}] is {'given' if ours else 'absent'}, not {'given' if theirs else 'absent'}")
        elif isinstance(ours, tuple) and any(isinstance(one, BaseModel) for one in (*ours, *(theirs or ()))):
            if len(ours) != len(theirs):
                found.append(f"the number of [[{key}]] is {len(ours)}, not {len(theirs)}")
            else:
                for index, pair in enumerate(zip(ours, theirs, strict=True)):
                    found += [f"{key}.{index}.{inner}" for inner in differences(*pair)]
        elif ours != theirs:
            found.append(f"{key} is {ours}, not {theirs}")
    return found
