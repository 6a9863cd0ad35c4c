"""Keeping evaluation off an env that is in the middle of a training episode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from slstd_agents.rollout.copies import copy_of
from slstd_agents.rollout.vectors import runner_for
from slstd_agents.rollout.wrappers import inner_envs, runs_in_subprocesses

_in_training: list[set[int]] = []  # the `_simulators` of each run under way


@contextmanager
def training_in(env: Any) -> Iterator[None]:
    """Mark `env` as in use for training, for `apart_from_training` to see."""
    simulators = _simulators(env)
    _in_training.append(simulators)
    try:
        yield
    finally:
        _in_training.remove(simulators)


def apart_from_training(env: Any) -> Any:
    """`env`, or a copy of it if an agent is training there."""
    if _simulators(env).isdisjoint(set().union(*_in_training)):
        return env
    advice = "Evaluation needs an env of its own: pass a second one as eval_env."
    if runs_in_subprocesses(env):
        raise ValueError(f"a training env in other processes cannot be copied. {advice}")
    try:
        return copy_of(env)
    except Exception as error:  # it may hold anything: a file, a window, a device
        raise ValueError(f"the training env cannot be copied ({error}). {advice}") from error


def _simulators(env: Any) -> set[int]:
    """The identities of the innermost envs, which other wrappers may share."""
    runner_for(env)  # refuses what is not an env
    return {id(each.unwrapped) for each in inner_envs(env) or [env]}
