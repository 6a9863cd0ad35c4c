"""Learning from each transition once, in constant memory.

This wraps an estimator in what ordinary tasks need and the papers do not have: scaling of
observations and rewards, a wider action gap, forgetting, and averaging. Each can be switched off.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.learners.batch.targets import used_actions
from slstd_agents.learners.learner import Batch, Learner, Solution, empty_batch, try_user_function
from slstd_agents.learners.online.loop import (
    GUARDED,
    RESTARTS,
    SINCE_START,
    UPDATES,
    Operator,
    learn_rows,
    plain_running,
)
from slstd_agents.learners.unlogged import masked_parts, rate_below
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Settings, setting

_UPKEEP_STEPS = 50
# In units of the largest reward. Until a reward is found, this draws an agent to new states.
_HOPE = 0.5
# Values count as runaway at this many times the most that the rewards seen could add up to.
_RUNAWAY = 4.0


@dataclass(frozen=True, kw_only=True)
class OnePassSettings(Settings):
    """With these defaults an estimator runs as its paper has it."""

    warmup: int = setting(0, "steps held back to find the observations' scale", 0, 100_000)
    scale_rewards: bool = setting(False, "learn in units of the largest reward seen")
    optimistic: bool = setting(False, "start values at half such a unit, and not at 0")
    action_gap: float = setting(0.0, "share by which targets widen gaps between actions", 0, 0.95)
    average_steps: int = setting(1, "the policy averages θ over about this many steps", 1, 10**9)
    average_share: float = setting(1.0, "but over no more than this share of all steps", 0, 1)
    restart: bool = setting(False, "start again if values run far beyond what rewards allow")
    shuffle: bool = setting(False, "`fit` takes a log's rows in random order")


class OnePassLearner(Learner):
    """Subclasses give the estimator: a NamedTuple with `theta` and a compiled `update`."""

    upkeep_steps = _UPKEEP_STEPS

    def __init__(
        self,
        function: ValueFunction,
        settings: OnePassSettings,
        *,
        gamma: float,
        maximize: bool,
        seed: int,
    ) -> None:
        self.function, self.settings, self.seed = function, settings, seed
        # Units can change only where some parameters scale the values.
        self._scales_rewards = settings.scale_rewards and function.head_rows > 0
        self._largest_reward = 0.0 if self._scales_rewards else np.inf
        offset = _HOPE * (settings.optimistic and self._scales_rewards)
        self.operator = Operator(gamma, settings.action_gap, maximize, 1.0, offset)
        self.estimator = self.new_estimator()

        self.warmup_steps = max(settings.warmup, 20) if self.needs_data else 0
        self._held = empty_batch(self.warmup_steps, function.observations.size, function.actions)
        self._steps = 0
        self._running = plain_running(function, self.estimator.theta)._replace(
            average_steps=settings.average_steps,
            average_share=settings.average_share,
            latest_values=np.zeros(function.actions * (settings.restart and self._scales_rewards)),
            moments=function.scaler.moments if function.scaler.adaptive else np.zeros((0, 0)),
        )
        self.choose = function.chooser(self.estimator.theta)
        self._loop: Callable[..., int] | None = None
        self._preview: tuple[int, OnePassLearner] | None = None

    @property
    def needs_data(self) -> bool:
        return self.function.needs_data

    @abstractmethod
    def new_estimator(self) -> Any:
        """The estimator's state before any data."""

    @abstractmethod
    def estimator_arrays(self) -> dict[str, np.ndarray]:
        """Those of the estimator's arrays that learning changes."""

    def forget(self, steps: int) -> None:
        """Apply `steps` steps' worth of forgetting."""

    def forget_all(self) -> None:
        """Go back to the prior covariance."""

    def estimator_deviations(self, observations: Floats) -> Floats:
        """`deviations`, in the model's units."""
        return Learner.deviations(self, observations)

    def learn(self, batch: Batch) -> None:
        rewards = batch.rewards
        is_usual_step = len(rewards) == 1 and abs(rewards[0]) <= self._largest_reward
        if is_usual_step and self._steps >= len(self._held.rewards):
            self._update(batch)
            return
        start = 0
        while start < len(rewards):
            start += self._learn_some(batch.rows(slice(start, None)))

    def fit(self, batch: Batch) -> None:
        if not self._running.counts[UPDATES]:
            # Nothing can be explored in a log, so hope would only favour what it lacks.
            self.operator = self.operator._replace(offset=0.0)
        if self.settings.shuffle:
            rng = np.random.default_rng([self.seed, self._steps])
            batch = batch.rows(rng.permutation(len(batch.rewards)))
            used = used_actions(batch, self.function.actions)
            # Earlier steps may have tried what the log lacks, and no count of them is kept.
            if self.operator.maximize and not self._steps and not used.all():
                self.expect_masks()
                for part in masked_parts(batch, used):
                    self.learn(part)
                if not len(self._held.rewards):
                    self._rate_below(used, batch.observations)
                return
        self.learn(batch)

    def _rate_below(self, used: Flags, observations: Floats) -> None:
        thetas = [self.estimator.theta, self._running.average]
        rate_below(self.function, thetas, used, observations)

    def _learn_some(self, batch: Batch) -> int:
        """Learn rows up to the next event that Python must handle. Returns how many."""
        room = len(self._held.rewards) - self._steps
        if room > 0:
            self._hold(batch.rows(slice(room)))
            return min(room, len(batch.rewards))
        due = self.upkeep_steps - self._steps % self.upkeep_steps
        count = min(due, next(self.function.chunks(1, 10 * self.function.size**2)).stop)
        sizes = np.abs(batch.rewards[:count])
        if sizes[0] > self._largest_reward:
            try_user_function(self.function, self.estimator.theta, batch.rows(slice(1)))
            self._rescale(float(sizes[0]))
        larger = np.flatnonzero(sizes > self._largest_reward)
        count = int(larger[0]) if len(larger) else len(sizes)
        self._update(batch.rows(slice(count)))
        return count

    def _update(self, batch: Batch) -> None:
        form = self.function.form
        if self._loop is None:
            self._loop = learn_rows.entry(self.estimator, form, self._running, self.operator, batch)
        learned = self._loop(self.estimator, form, self._running, self.operator, batch)
        self._steps += learned
        if learned < len(batch.rewards):
            self.function.raise_callback_error()
            raise FloatingPointError(
                f"learning has diverged: step {self._steps + 1:,} would not be finite, so it was "
                "not applied. Try a smaller learning rate or prior."
            )
        if self._steps % self.upkeep_steps == 0:
            self.forget(self.upkeep_steps)
            if self.function.scaler.adaptive:
                self.function.scaler.refresh()
            if len(self._running.latest_values):
                self._restart_if_runaway()

    def _restart_if_runaway(self) -> None:
        """Learning off policy can diverge, and does not come back by itself."""
        running, gamma = self._running, self.operator.gamma
        horizon = 1 + (1 / (1 - gamma) if gamma < 1 else self._steps)
        if abs(running.latest_values.max()) > _RUNAWAY * horizon:
            self.estimator.theta[:] = running.average[:] = self.function.initial_theta
            self.forget_all()
            running.counts[RESTARTS] += 1
            running.counts[SINCE_START] = 0

    def _hold(self, batch: Batch) -> None:
        try_user_function(self.function, self.estimator.theta, batch)
        for kept, new in zip(self._held, batch, strict=True):
            kept[self._steps : self._steps + len(new)] = new
        self._steps += len(batch.rewards)
        if self._steps == len(self._held.rewards):
            self._end_warmup()

    def _end_warmup(self) -> None:
        held = self._held.rows(slice(self._steps))
        self._held, self._steps, self._preview = self._held.rows(np.arange(0)), 0, None
        if self.function.needs_data:
            seen = np.vstack([held.observations, held.next_observations])
            self.function.calibrate(seen, np.random.default_rng(self.seed))
        if self.needs_data:
            self.calibrated(held)
        if np.abs(held.rewards).max() > self._largest_reward:
            self._rescale(float(np.abs(held.rewards).max()))
        self.learn(held)

    def calibrated(self, held: Batch) -> None:
        """Called once, before any update, when the model has been fitted to the warm-up."""

    def _rescale(self, scale: float) -> None:
        """Change the model's units and keep its values."""
        # Until the first reward the values have no units, so they are left as they are.
        ratio = self._largest_reward / scale if self._largest_reward else 1.0
        self.estimator.theta[self.function.head] *= ratio
        self._running.average[self.function.head] *= ratio
        offset = self.operator.offset * ratio
        self.operator = self.operator._replace(reward_scale=scale, offset=offset)
        self._largest_reward = scale

    def expect_masks(self) -> None:
        self.operator, self._preview = self.operator._replace(gap=0.0), None

    def _settled(self) -> "OnePassLearner":
        """This learner or, during its warm-up, a copy that has learned from the held rows."""
        if not (self._steps and len(self._held.rewards)):
            return self
        if self._preview is None or self._preview[0] != self._steps:
            gamma, maximize = self.operator.gamma, self.operator.maximize
            twin = type(self)(
                self.function.copy(), self.settings, gamma=gamma, maximize=maximize, seed=self.seed
            )
            twin.restore(SavedArrays(self.snapshot()))
            twin._end_warmup()
            held = self._held.rows(slice(self._steps))
            if maximize and self.settings.shuffle:
                twin._rate_below(used_actions(held, self.function.actions), held.observations)
            self._preview = self._steps, twin
        return self._preview[1]

    def solution(self) -> Solution:
        settled = self._settled()
        gamma, gap, _, reward_scale, offset = settled.operator
        return Solution(
            settled.function, settled._running.average, reward_scale, offset, gamma * gap
        )

    def deviations(self, observations: Floats) -> Floats:
        settled = self._settled()
        return settled.operator.reward_scale * settled.estimator_deviations(observations)

    def diagnostics(self) -> dict[str, Any]:
        counts = self._running.counts
        return {
            "parameters": self.function.size,
            "updates": int(counts[UPDATES]),
            "guarded_updates": int(counts[GUARDED]),
            "restarts": int(counts[RESTARTS]),
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "counts": self._running.counts,
            "average": self._running.average,
            **nested("estimator", self.estimator_arrays()),
            **nested("held", self._held._asdict()),
        }

    def snapshot(self) -> Snapshot:
        return {
            "steps": self._steps,
            "warming_up": len(self._held.rewards) > 0,
            "largest_reward": self._largest_reward if self._scales_rewards else 0.0,
            "offset": self.operator.offset,
            "gap": self.operator.gap,
            **self.arrays(),
            **nested("model", self.function.snapshot()),
        }

    def restore(self, saved: SavedArrays) -> None:
        self.function.restore(saved.within("model"))
        if saved.flag("warming_up"):
            self._steps = saved.count("steps", len(self._held.rewards) - 1)
        else:
            self._steps, self._held = saved.count("steps"), self._held.rows(np.arange(0))
        saved.indices("counts", (5,), 0, 2**62)
        saved.indices("held.actions", (None,), 0, self.function.actions - 1)
        saved.fill(self.arrays())
        self.function.observations.require_rows(self._held.observations[: self._steps])
        self.function.observations.require_rows(self._held.next_observations[: self._steps])
        largest = saved.number("largest_reward", 0)
        if self._scales_rewards:
            self._largest_reward = largest
        self.operator = self.operator._replace(
            gap=saved.number("gap", 0, 1),
            reward_scale=largest or 1.0,
            offset=saved.number("offset"),
        )
