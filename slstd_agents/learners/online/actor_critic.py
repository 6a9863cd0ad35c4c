"""An actor and its sLSTD critic, learned from each transition once, in constant memory.

This does what is rare enough to run in Python: warm-up, forgetting, rescaling and restarts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.linalg import block_diag

from slstd_agents import limits
from slstd_agents.arrays import Floats, Integers, one_blas_thread
from slstd_agents.defaults import actor_critic as tuned
from slstd_agents.defaults.one_pass import LEAST_WARMUP, UPKEEP_STEPS
from slstd_agents.defaults.scaling import CATCH_UP_ROWS
from slstd_agents.estimators.sigma import SigmaRule
from slstd_agents.estimators.slstd import slstd_estimator
from slstd_agents.experience.batch import Batch, restored_batch
from slstd_agents.learners.glitches import expect_readings
from slstd_agents.learners.online.actor_loop import (
    COUNTS,
    HORIZON,
    LARGEST_REWARD,
    LEVELS,
    MEAN_SQUARE_SLOPE,
    ActorLoop,
    discount,
    learn_rows,
    value_rows,
)
from slstd_agents.learners.online.priors import PRIOR_RANGE
from slstd_agents.learners.online.second_order import blend
from slstd_agents.learners.online.warm_up import HeldRows
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Settings, setting

_RUNAWAY = 1e12  # a weight over the largest reward: far past any true value, and far from overflow
_SAMPLE_ROWS = 4_000  # of a log, from which its controller is judged


class LearningSettings(Settings):
    warmup: int = setting(LEAST_WARMUP, "steps that find the readings' scale", LEAST_WARMUP, 10**6)
    prior: float = setting(100.0, "prior variance of a weight of the critic", **PRIOR_RANGE)
    action_prior: float = setting(1.0, "that of the actions' effects, over `prior`", **PRIOR_RANGE)
    trend_prior: float = setting(1.0, "a further factor for their linear part", **PRIOR_RANGE)
    curvature_prior: float = setting(1.0, "that of ∂²Q/∂u², over `prior`", **PRIOR_RANGE)
    level_prior: float = setting(1.0, "that of the constant, over `prior`", **PRIOR_RANGE)
    forgetting: float = setting(0.0, "share of the way back to the prior, each step", 0, 1)
    quadratic: bool = setting(False, "give the critic the products of the readings")
    leverage: float = setting(0.0, "how much less a state counts, the farther out it lies", 0, 1e6)
    horizon_steps: float = setting(0.0, "steps in which the horizon grows by one; 0 for at once")
    actor_rate: float = setting(1e-3, "share of a Newton step that the actor takes", 0, 1)
    damping: float = setting(
        1.0, "of that step, over the critic's usual slope", 0, 1e6, positive=True
    )
    weight_decay: float = setting(0.0, "of the actor, over that slope", 0, 1e6)
    average_share: float = setting(0.0, "share of all steps that the greedy policy averages", 0, 1)


class ActorCriticLearner:
    """`function` is the actor: a linear model with one output for each actuator."""

    def __init__(
        self, function: ValueFunction, settings: LearningSettings, gamma: float, seed: int
    ) -> None:
        self.function, self._settings, self._seed = function, settings, seed
        actuators, width = function.actions, function.head_width
        pairs = _input_pairs(function) if settings.quadratic else np.zeros((0, 2), np.int64)
        size = (actuators + 1) * width + actuators * (actuators + 1) // 2 + len(pairs)
        limits.require_matrices(size, "Planner")
        limits.require_in_file(size**2)
        self._prior, no_root = np.zeros((size, size)), np.zeros((0, 0))
        # A linear critic needs no sigma points, and so neither P nor Σ.
        self.critic = slstd_estimator(
            np.zeros(size),
            self._prior.copy(),
            no_root,
            no_root,
            SigmaRule(0.0, 0.0, 0.0),
            actions=1,
            guard="skip",
            linear=True,
        )
        self.loop = ActorLoop(
            gamma=gamma,
            horizon_growth=1 / max(settings.horizon_steps, 1 / limits.MAGNITUDE),
            actor_rate=settings.actor_rate,
            damping=settings.damping,
            weight_decay=settings.weight_decay,
            leverage=settings.leverage,
            average_share=settings.average_share,
            bounds_targets=False,
            returns=np.zeros(2),
            counts=np.zeros(len(COUNTS), np.int64),
            levels=np.zeros(len(LEVELS)),
            actor=np.zeros((actuators, width)),
            average_actor=np.zeros((actuators, width)),
            average_critic=np.zeros(size),
            pairs=pairs,
            moments=function.scaler.moments,
            features=np.zeros(width),
            controls=np.zeros(actuators),
            step=np.zeros(width),
        )
        self._first_horizon = tuned.FIRST_HORIZON if settings.horizon_steps else limits.MAGNITUDE
        self.loop.levels[HORIZON], self._restarts = self._first_horizon, 0
        self._learned, self._is_warming_up, self._held = 0, True, HeldRows(actuators)
        self._learn_rows: Callable[..., None] | None = None

    def learn(self, row: Batch) -> None:
        """Take one transition. After the warm-up, a few held ones are learned at each step."""
        if not (self._is_warming_up or self._held.count):
            self._update(self.loop, row)
            return
        self._held.hold(row)
        if self._is_warming_up and self._held.count >= self._settings.warmup:
            self._calibrate(self._held.rows())
        for _ in range(0 if self._is_warming_up else min(CATCH_UP_ROWS, self._held.count)):
            self._update(self.loop, self._held.first(1))
            self._held.drop(1)

    def fit(self, log: Batch) -> None:
        """One pass over the held rows and the log, in random order.

        No new data will correct values that run away where the log is thin. So targets are bounded,
        and forgetting stops once the horizon is full.
        """
        held, loop = self._held, self.loop._replace(bounds_targets=True)
        expect_readings(loop.moments, log)
        held.hold(log)
        if self._is_warming_up and held.count < LEAST_WARMUP:
            return
        order = np.random.default_rng([self._seed, self._learned]).permutation(held.count)
        rows, self._held = held.rows().rows(order), HeldRows(self.function.actions)
        if self._is_warming_up:
            self._calibrate(rows)
        if loop.gamma < 1:  # the values must be those of γ by the end
            lacking = 1 / (1 - loop.gamma) - loop.levels[HORIZON]
            growth = float(lacking) / (tuned.GROWING_SHARE * len(order))
            loop = loop._replace(horizon_growth=max(growth, loop.horizon_growth))
        self._pass_over(loop, rows)

    def _calibrate(self, rows: Batch) -> None:
        self.function.calibrate(rows.observations, np.random.default_rng(self._seed))
        recurring = -2 - len(rows.rewards) // tuned.RECURRENCE_STEPS  # larger ones may be glitches
        self.loop.levels[LARGEST_REWARD] = np.sort(np.abs(rows.rewards))[recurring]
        self._renew_prior()
        self.critic.M[...], self._is_warming_up = self._prior, False

    def _renew_prior(self) -> None:

        settings, actuators = self._settings, self.function.actions
        of_state = self.function.head_covariance()
        of_action = settings.action_prior * of_state
        constant = -1 - self.function.scaler.size  # the inputs follow it
        of_action[constant:, constant:] *= settings.trend_prior
        of_state[constant, constant] *= settings.level_prior
        hessian = settings.curvature_prior * np.eye(actuators * (actuators + 1) // 2)
        blocks = of_state, *[of_action] * actuators, hessian, np.eye(len(self.loop.pairs))
        self._prior[...] = settings.prior * block_diag(*blocks)

    def _pass_over(self, loop: ActorLoop, rows: Batch) -> None:
        start = 0
        while start < len(rows.rewards):
            stop = start + UPKEEP_STEPS - self._learned % UPKEEP_STEPS
            self._update(loop, rows.rows(slice(start, stop)))
            start = stop

    def _update(self, loop: ActorLoop, rows: Batch) -> None:
        """The rows must not reach past the next upkeep."""
        if self._learn_rows is None:
            self._learn_rows = learn_rows.entry(self.critic, self.function.compiled, loop, rows)
        self._learn_rows(self.critic, self.function.compiled, loop, rows)
        self._learned += len(rows.rewards)
        if self._learned % UPKEEP_STEPS == 0:
            if np.abs(self.critic.theta).max() > _RUNAWAY * loop.levels[LARGEST_REWARD]:
                self._restart()
            if not loop.bounds_targets or discount(loop.gamma, loop.levels[HORIZON]) < loop.gamma:
                share = 1 - (1 - self._settings.forgetting) ** UPKEEP_STEPS
                blend(self.critic.M, self._prior, share)
            self.function.scaler.refresh()

    def _restart(self) -> None:
        """Learning off policy can diverge, and does not come back by itself."""
        loop = self.loop
        for weights in (self.critic.theta, loop.actor, loop.average_critic, loop.average_actor):
            weights[...] = 0.0
        self.critic.M[...] = self._prior
        loop.levels[[HORIZON, MEAN_SQUARE_SLOPE]] = self._first_horizon, 0.0
        self._restarts += 1

    def unvaried_actuators(self, log: Batch) -> list[int]:
        """Those that a log set by the state alone, which hides their effects."""
        rows = log.rows(slice(None, None, 1 + len(log.rewards) // _SAMPLE_ROWS))
        features, found = self.function.features(rows.observations.copy()), []
        for actuator, controls in enumerate(rows.controls.T):
            free = np.abs(controls) < 1 - 1e-6  # a clipped law is a law too
            if free.sum() > max(2 * features.shape[1], len(free) / 4):
                with one_blas_thread():
                    law = features[free] @ np.linalg.lstsq(features[free], controls[free])[0]
                if np.std(controls[free] - law) < tuned.LEAST_LOGGED_NOISE:
                    found.append(actuator)
        return found

    def values(self, observations: Floats, controls: Floats) -> Floats:
        out, terms = np.empty(len(observations)), np.empty(len(self._prior))
        for part in self.function.chunks(len(out), 10 * len(terms)):
            rows = observations[part], controls[part]
            value_rows(self.function.compiled, self.loop, *rows, terms, out[part])
        return out

    def diagnostics(self) -> dict[str, Any]:
        return {
            "parameters": len(self._prior),
            **dict(zip(COUNTS, self.loop.counts.tolist(), strict=True)),
            "restarts": self._restarts,
            "discount": discount(self.loop.gamma, float(self.loop.levels[HORIZON])),
        }

    def _learned_arrays(self) -> dict[str, Floats]:
        return {
            "critic": self.critic.theta,
            "returns": self.loop.returns,
            "M": self.critic.M,
            "actor": self.loop.actor,
            "average_actor": self.loop.average_actor,
            "average_critic": self.loop.average_critic,
        }

    def snapshot(self) -> Snapshot:
        return {
            "learned": self._learned,
            "restarts": self._restarts,
            "warming_up": self._is_warming_up,
            **self._learned_arrays(),
            **dict(zip(COUNTS, self.loop.counts, strict=True)),
            **dict(zip(LEVELS, self.loop.levels, strict=True)),
            **nested("model", self.function.snapshot()),
            **nested("held", self._held.rows().snapshot() if self._held.count else {}),
        }

    def restore(self, saved: SavedArrays) -> None:
        function = self.function
        function.restore(saved.within("model"))
        saved.fill(self._learned_arrays())
        self.loop.counts[:] = [saved.count(name) for name in COUNTS]
        self.loop.levels[:] = [saved.number(name, float(name == "horizon")) for name in LEVELS]
        self._learned, self._is_warming_up = saved.count("learned"), saved.flag("warming_up")
        self._restarts = saved.count("restarts")
        rows = restored_batch(saved.within("held"), function.observations, function.actions)
        if len(rows.controls) != len(rows.rewards):
            raise ValueError("the transitions of its warm-up lack their actions")
        self._held = HeldRows(function.actions)
        self._held.hold(rows)
        self._renew_prior()


def _input_pairs(function: ValueFunction) -> Integers:
    """Every pair of continuous inputs or, where those would be too many, each with itself."""
    inputs = np.flatnonzero(np.isnan(function.scaler.map.level))
    if len(inputs) > tuned.MOST_PAIRED_INPUTS:
        return np.column_stack([inputs, inputs])
    return inputs[np.column_stack(np.tril_indices(len(inputs)))]
