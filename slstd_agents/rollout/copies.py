"""Copying an env as it is now, with every change that was made since it was built."""

import copy
from types import CellType, FunctionType
from typing import Any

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
    named = {name: twins[id(scope[name])] for name in code.co_names if id(scope.get(name)) in twins}
    cells = tuple(
        CellType(twins[id(cell.cell_contents)]) if id(cell.cell_contents) in twins else cell
        for cell in function.__closure__ or ()
    )
    defaults = tuple(twins.get(id(value), value) for value in function.__defaults__ or ())
    rebound = FunctionType(code, scope | named if named else scope, None, defaults, cells)
    rebound.__kwdefaults__ = function.__kwdefaults__
    vars(rebound).update(vars(function))
    return rebound


def _carry_over(original: Any, twin: Any, memo: _Memo) -> None:
    """Copy attributes to `twin`. It keeps its own of what cannot be copied, such as a simulator."""
    memo[id(original)] = twin
    theirs = _contents(twin)
    for name, value in _contents(original).items():
        attempt = dict(memo)  # a copy that fails leaves half-made objects in it
        try:
            theirs[name] = copy.deepcopy(value, attempt)
        except Exception:  # a native library may raise anything
            if name in theirs and type(theirs[name]) is type(value):
                _carry_over(value, theirs[name], memo)
        else:
            memo.update(attempt)


def _contents(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})
