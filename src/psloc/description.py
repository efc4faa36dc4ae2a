"""The base of every frozen, validated description."""

import difflib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from psloc.errors import InputError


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


def differences(first: BaseModel, second: BaseModel) -> list[str]:
    """The keys in which two descriptions differ, each as 'key is first, not second'."""
    found = []
    for key in type(first).model_fields:
        ours, theirs = getattr(first, key), getattr(second, key)
        if isinstance(ours, BaseModel) and isinstance(theirs, BaseModel):
            found += [f"{key}.{inner}" for inner in differences(ours, theirs)]
        elif ours != theirs:
            found.append(f"{key} is {ours}, not {theirs}")
    return found
