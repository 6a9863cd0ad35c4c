"""A constructor's arguments as JSON values, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from slstd_agents.settings import Component
from slstd_agents.spaces import describe_space, rebuild_space

_SPACES = ("observation_space", "action_space")


class MissingFunctionError(ValueError):
    """A saved agent was built on a user's function, which was not passed again."""


class UnknownKindError(ValueError):
    """A file names a class that has not been imported."""


def describe_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: describe_space(value) if name in _SPACES else _describe(value)
        for name, value in arguments.items()
    }


def rebuild_arguments(described: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` holds the user's functions, or the models made from them, by argument."""
    return {
        name: rebuild_space(value) if name in _SPACES else _rebuild(value, name, given.get(name))
        for name, value in described.items()
    }


def _describe(value: Any) -> Any:
    if isinstance(value, Component):
        fields = {name: _describe(field) for name, field in value.as_dict().items()}
        return {"type": type(value).__name__, **fields}
    if callable(value):
        return {"type": "function", "name": getattr(value, "__name__", type(value).__name__)}
    return np.asarray(value).tolist()


def _rebuild(description: Any, argument: str, given: Any) -> Any:
    if not isinstance(description, dict):
        return description
    fields = dict(description)
    kind = fields.pop("type")
    if kind == "function":
        if isinstance(given, Component):
            given = next(filter(callable, given.as_dict().values()), given)
        if not callable(given):
            raise MissingFunctionError(
                f"its {argument} uses your own function {fields['name']!r}, which a file cannot "
                f"hold. Pass it again: load(path, {argument}=function)."
            )
        return given
    if kind not in Component.types:
        raise UnknownKindError(
            f"its {argument} is an unknown {kind!r}. Import that class, if it is yours"
        )
    fields = {name: _rebuild(value, argument, given) for name, value in fields.items()}
    return Component.types[kind](**fields)
