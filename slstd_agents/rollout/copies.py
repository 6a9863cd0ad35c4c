"""Copying an env as it is now, with every change that was made since it was built."""

import copy
import inspect
import io
import pickle
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle

from slstd_agents.rollout.wrappers import inner_envs, layers

_Memo = dict[int, Any]  # `copy.deepcopy`'s: the copy of each object, by the original's identity


def copy_of(env: Any) -> Any:
    memo: _Memo = {}
    originals = [layer for each in (*inner_envs(env), env) for layer in [*layers(each)][::-1]]
    for layer in originals:
        if isinstance(layer, EzPickle):  # its copy is built anew from the first arguments
            _carry_over(layer, copy.deepcopy(layer, memo), memo)
        elif "venv" in vars(layer):
            # An SB3 wrapper holds its class's members, which `deepcopy` cannot take, and
            # VecNormalize would leave its env behind.
            twin = memo[id(layer)] = object.__new__(type(layer))
            memo[id(layer.class_attributes)] = layer.class_attributes
            vars(twin).update(copy.deepcopy(vars(layer), memo))
    twins = {id(layer): copy.deepcopy(layer, memo) for layer in originals}
    for twin in twins.values():
        for name, value in vars(twin).items():
            if isinstance(value, FunctionType):
                vars(twin)[name] = _rebound(value, twins)
    return twins[id(env)]


def _rebound(function: FunctionType, twins: _Memo) -> FunctionType:
    """`deepcopy` shares functions, so a lambda that reads the env would read the original."""
    scope, code = function.__globals__, function.__code__

    def twin_of(value: Any) -> Any:
        if isinstance(value, MethodType) and id(value.__self__) in twins:
            return MethodType(value.__func__, twins[id(value.__self__)])
        return twins.get(id(value), value)

    used = {name: scope[name] for name in code.co_names if name in scope}
    named = {name: twin for name, value in used.items() if (twin := twin_of(value)) is not value}
    cells = tuple(
        cell if (twin := twin_of(cell.cell_contents)) is cell.cell_contents else CellType(twin)
        for cell in function.__closure__ or ()
    )
    defaults = tuple(map(twin_of, function.__defaults__ or ()))
    rebound = FunctionType(code, scope | named if named else scope, None, defaults, cells)
    rebound.__kwdefaults__ = function.__kwdefaults__
    vars(rebound).update(vars(function))
    return rebound


def _carry_over(original: Any, twin: Any, memo: _Memo) -> None:
    """Copy attributes to `twin`. It keeps its own of what cannot be copied, such as a simulator."""
    memo[id(original)] = twin
    theirs = _contents(twin)
    for name, value in _contents(original).items():
        if _Rehearsal(memo).can_copy(value):
            theirs[name] = copy.deepcopy(value, memo)
        elif name in theirs and type(theirs[name]) is type(value):
            _carry_over(value, theirs[name], memo)
            _carry_over_properties(value, theirs[name])


def _carry_over_properties(original: Any, twin: Any) -> None:
    """A native object shows its numbers as properties, as a Box2D world does its gravity."""
    for name, member in inspect.getmembers(type(original)):
        if isinstance(member, property) and member.fset:
            with suppress(Exception):  # it is not made of numbers
                wanted, present = (
                    np.array(getattr(each, name), float) for each in (original, twin)
                )
                if not np.array_equal(wanted, present, equal_nan=True):
                    setattr(twin, name, getattr(original, name))


class _Rehearsal(pickle.Pickler):
    """Visits what `deepcopy` would. Trying that leaves half-made objects, whose `__del__` fails."""

    def __init__(self, copies: _Memo) -> None:
        super().__init__(io.BytesIO())
        self._copies = copies

    def persistent_id(self, value: Any) -> int | None:
        is_shared = isinstance(value, type | FunctionType)
        is_settled = is_shared or id(value) in self._copies or hasattr(value, "__deepcopy__")
        return 0 if is_settled else None

    def can_copy(self, value: Any) -> bool:
        try:
            self.dump(value)
        except Exception:  # a native library may raise anything
            return False
        return True


def _contents(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})
