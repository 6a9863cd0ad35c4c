"""A frozen controller: an affine law, an actor, or an actor that a search improves at each step.

The search follows the actor through the learned task once for each of a fixed set of offsets to its
controls, adds the critic's value at the end, and takes the best first action. It keeps nothing
between calls and draws no random numbers, so an observation always gets the same action.
"""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.network import Network, Scratch, Singles, evaluate
from slstd_agents.learners.planning.world import (
    Rollout,
    World,
    new_rollout,
    roll_out,
)

LARGEST_STATE = 1e9


class Plan(NamedTuple):
    center: Floats  # a state is (observation − center)·gain
    gain: Floats
    actor: Network
    offsets: Singles  # steps × controls × candidates. With no steps there is no search
    world: World
    critic: Network
    gamma: float
    margin: float  # by which a candidate must beat the actor


def search_offsets(controls: int, is_discrete: bool, rng: np.random.Generator) -> Singles:
    """The first candidate is the actor itself."""
    steps, count = np.arange(tuned.SEARCH_STEPS)[:, None, None], tuned.CANDIDATES
    if is_discrete:  # each action, held for one step or for more
        index = np.arange(-1, max(count - 1, controls))
        is_held = (index % controls == np.arange(controls)[:, None]) & (index >= 0)
        return (100.0 * is_held * (steps <= index // controls)).astype(np.float32)
    half = count // 2
    directions = rng.standard_normal((controls, half))
    directions *= np.geomspace(0.05, 2.0, half) / np.abs(directions).max(axis=0)
    fading = directions * np.exp(-steps / rng.permutation(np.geomspace(1.0, 12.0, half)))
    return np.dstack([0 * fading[..., :1], fading[..., 1:], -fading])[..., :count].astype("f")


class Controller:
    """Runs a `Plan`."""

    def __init__(self, plan: Plan) -> None:
        self.plan, (steps, _, candidates) = plan, plan.offsets.shape
        self._rollout = new_rollout(
            plan.world, steps or 1, candidates if steps else 1, plan.actor, plan.critic
        )
        self._controls = np.zeros(len(plan.actor.readout))
        self._parts: tuple[object, ...]
        if steps:
            kernel, self._parts = _search, (plan, self._rollout, np.zeros((2, candidates)))
        elif len(plan.actor.first):
            kernel, self._parts = (
                _apply_actor,
                (plan.center, plan.gain, plan.actor, self._rollout.scratch),
            )
        else:
            gains = plan.actor.readout.astype(np.float64) * plan.actor.gain * plan.gain
            kernel = _apply_law
            self._parts = plan.center, gains, plan.actor.readout_bias.astype(np.float64)
        self._run = kernel.entry(*self._parts, plan.center, self._controls)

    def __call__(self, obs: Floats) -> Floats:
        """The controls, or for discrete actions a score whose largest wins. The array is reused."""
        self._run(*self._parts, obs, self._controls)
        return self._controls


@Kernel
def _apply_law(center: Floats, gains: Floats, bias: Floats, obs: Floats, out: Floats) -> None:
    for j in range(len(out)):
        out[j] = bias[j]
        for i in range(len(obs)):
            out[j] += gains[j, i] * (obs[i] - center[i])


@jitable
def _write_state(center: Floats, gain: Floats, obs: Floats, states: Singles) -> None:
    for i in range(len(obs)):
        state = min(max((obs[i] - center[i]) * gain[i], -LARGEST_STATE), LARGEST_STATE)
        for k in range(states.shape[1]):
            states[i, k] = state


@Kernel
def _apply_actor(
    center: Floats, gain: Floats, actor: Network, scratch: Scratch, obs: Floats, out: Floats
) -> None:
    _write_state(center, gain, obs, scratch.inputs)
    evaluate(actor, scratch.inputs, scratch)
    for j in range(len(out)):
        out[j] = scratch.outputs[j, 0]


@Kernel
def _search(plan: Plan, rollout: Rollout, sums: Floats, obs: Floats, out: Floats) -> None:
    returns, discounts = sums[0], sums[1]
    _write_state(plan.center, plan.gain, obs, rollout.states[0])
    roll_out(plan.world, plan.actor, plan.offsets, rollout, False)
    evaluate(plan.critic, rollout.states[-1], rollout.scratch)
    best = 0
    for k in range(len(returns)):
        returns[k], discounts[k] = 0.0, 1.0
        for step in range(len(rollout.rewards)):
            returns[k] += discounts[k] * rollout.rewards[step, k]
            discounts[k] *= plan.gamma * rollout.goes_on[step, k]
        returns[k] += discounts[k] * rollout.scratch.outputs[0, k]
        returns[k] += 0.0 if k else plan.margin
        best = k if returns[k] > returns[best] else best
    for j in range(len(out)):
        out[j] = rollout.controls[0, j, best]
