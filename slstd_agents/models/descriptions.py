"""Models as JSON values, for saved files."""

import dataclasses
from typing import Any

import numpy as np

from slstd_agents import models

_KINDS = {name: getattr(models, name) for name in models.__all__ if name != "Model"}


class MissingFunctionError(ValueError):
    """A saved model was built on a user's function, which was not passed again."""


def describe_model(value: Any) -> Any:
    if type(value) in _KINDS.values():
        fields = {f.name: describe_model(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    if callable(value):
        return {"type": "function", "name": getattr(value, "__name__", type(value).__name__)}
    return np.asarray(value).tolist()


def rebuild_model(description: Any, given: Any) -> Any:
    """`given` is the user's function, the model made from it, or None."""
    if not isinstance(description, dict):
        return description
    fields = dict(description)
    kind = fields.pop("type")
    if kind == "function":
        for holder, name in ((models.Linear, "features"), (models.Custom, "function")):
            if isinstance(given, holder):
                given = getattr(given, name)
        if not callable(given):
            raise MissingFunctionError(
                f"its model uses your own function {fields['name']!r}, which a file cannot hold. "
                "Pass it again: load(path, model=function)."
            )
        return given
    if kind not in _KINDS:
        raise ValueError(f"unknown model {kind!r}")
    return _KINDS[kind](**{name: rebuild_model(value, given) for name, value in fields.items()})
