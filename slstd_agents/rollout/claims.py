"""Keeping evaluation off an env that is in the middle of a training episode."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym

from slstd_agents.rollout.vectors import runner_for

_in_training: list[set[int]] = []


@contextmanager
def training_in(env: Any) -> Iterator[None]:
    _in_training.append(claim := _simulators(env))
    try:
        yield
    finally:
        _in_training.remove(claim)


def apart_from_training(env: Any) -> Any:
    """`env`, or a copy of it if an agent is training there."""
    if _simulators(env).isdisjoint(set().union(*_in_training)):
        return env
    advice = "Evaluation needs an env of its own: pass a second one as eval_env."
    if hasattr(env.unwrapped, "processes"):
        raise ValueError(f"a training env in other processes cannot be copied. {advice}")
    try:
        return _copied(env)
    except Exception as error:  # it may hold anything: a file, a window, a device
        raise ValueError(f"the training env cannot be copied ({error}). {advice}") from error


def _copied(env: Any) -> Any:
    if "venv" not in vars(env):
        return copy.deepcopy(env)
    # An SB3 wrapper holds its class's members, which `deepcopy` cannot take, and VecNormalize
    # would leave its env behind.
    twin, state = object.__new__(type(env)), vars(env)
    done = {id(env): twin, id(env.venv): _copied(env.venv)}
    done[id(env.class_attributes)] = env.class_attributes
    vars(twin).update(copy.deepcopy(state, done))
    return twin


def _simulators(env: Any) -> set[int]:
    base = runner_for(env).env.unwrapped
    if isinstance(base, gym.Env) or not hasattr(base, "envs"):
        return {id(base)}
    return {id(inner.unwrapped) for inner in base.envs}
