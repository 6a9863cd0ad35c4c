"""Judging a policy by whole episodes, imagined in the learned task."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.network import COLUMNS, Network, Singles
from slstd_agents.learners.planning.world import Experience, Rollout, World, imagine

_DRAWS = 3  # of the model's noise, for each value
_FORCE = 1e6  # an offset that outweighs any actor's scores


class Trial(NamedTuple):
    settles: bool  # from the usual starts, it comes to earn nearly the best reward, and lasts
    value: float


class Trials:
    """Every policy gets the same starts and the same noise."""

    def __init__(
        self, world: World, data: Experience, gamma: float, rng: np.random.Generator
    ) -> None:
        half, count = tuned.TRIAL_STARTS // 2, len(data.rewards)
        first = rng.choice(np.flatnonzero(data.is_first), half)
        self._starts = data.states[:, np.r_[first, rng.integers(count // 2, count, half)]]
        self._world, self._gamma = world, gamma
        self._draws = rng.standard_normal((tuned.TRIAL_STEPS, *self._starts.shape), np.float32)
        # Under noise no policy rests, so the noise stops half way. Nor is a lucky reward the best.
        self._draws[tuned.TRIAL_STEPS // 2 :] = 0
        running = world.reward(data.inputs[:, ~data.terminated])[0]
        self._top = float(running.max()) if len(running) else 0.0
        self._usual_shortfall = self._top - float(running.mean()) if len(running) else 0.0
        horizon = (gamma ** np.arange(tuned.TRIAL_STEPS)).sum()
        self._ideal = self._top * horizon
        # Where an ending pays more than any steps can, to last is to fail.
        self._should_end = world.can_end and (1 - gamma) * world.last_reward.low[0] > self._top
        self._rounding = 1e-4 * float(np.abs(data.rewards).mean() * horizon)

    def run(self, actor: Network) -> Trial:
        rollout = imagine(self._world, actor, self._starts, tuned.TRIAL_STEPS, draws=self._draws)
        late = self._top - rollout.rewards[-tuned.TRIAL_STEPS // 4 :].mean(axis=0)
        is_calm = late <= tuned.SETTLED * self._usual_shortfall + 1e-3 * abs(self._top)
        has_settled = is_calm & (rollout.goes_on.prod(axis=0) > 0.5)
        settles = has_settled[: tuned.TRIAL_STARTS // 2].mean() >= 0.9 and not self._should_end
        return Trial(bool(settles), float(_returns(rollout, self._gamma)[0].mean()))

    def is_near(self, trial: Trial, other: Trial, tolerance: float) -> bool:
        """Whether it is no worse, but for this share of the other's shortfall from the ideal."""
        shortfall = abs(self._ideal - other.value)
        return trial.value >= other.value - tolerance * shortfall - self._rounding


def _returns(rollout: Rollout, gamma: float) -> tuple[Floats, Floats]:
    """The discounted sums of rewards, and the discounts that remain after them."""
    discounts = np.cumprod(gamma * rollout.goes_on.astype(np.float64), axis=0)
    return rollout.rewards[0] + (discounts[:-1] * rollout.rewards[1:]).sum(axis=0), discounts[-1]


def discounted(rollout: Rollout, gamma: float) -> Floats:
    """Each start's return. What is left is taken to go on as the last steps went."""
    returns, discounts = _returns(rollout, gamma)
    if gamma < 1:
        last = slice(-max(len(rollout.rewards) // 4, 1), None)
        lasting = 1 - gamma * rollout.goes_on[last].mean(axis=0, dtype=np.float64)
        returns += discounts * rollout.rewards[last].mean(axis=0) / lasting
    return returns


def imagined_values(
    world: World, actor: Network, states: Singles, controls: Singles, gamma: float
) -> Floats:
    """The returns of these controls, and of following the actor after them."""
    steps = int(np.clip(3 / (1 - gamma + 1e-9), 4, tuned.LONGEST_VALUE))
    outputs = _FORCE * controls if world.is_discrete else controls - actor(states)
    values, width = np.empty(states.shape[1]), COLUMNS // _DRAWS
    # One draw of noise serves every state, so that a value does not depend on its batch.
    noise = np.random.default_rng(0).standard_normal((steps, len(states), _DRAWS), np.float32)
    for start in range(0, len(values), width):
        part = slice(start, start + width)
        starts, offsets = (x[:, part].repeat(_DRAWS, axis=1) for x in (states, outputs))
        draws = np.tile(noise, starts.shape[1] // _DRAWS)
        rollout = imagine(world, actor, starts, steps, offsets=offsets[None], draws=draws)
        values[part] = discounted(rollout, gamma).reshape(-1, _DRAWS).mean(axis=1)
    return values
