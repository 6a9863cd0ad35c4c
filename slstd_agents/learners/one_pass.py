"""Learning from each transition once, in constant memory.

This wraps an estimator in what ordinary tasks need and the papers do not have: scaling of
observations and rewards, a wider action gap, forgetting, and averaging. Each can be switched off.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.learners.base import Batch, Learner, Solution, empty_batch
from slstd_agents.learners.one_pass_loop import GUARDED, UPDATES, Operator, Running, learn_rows
from slstd_agents.models.base import ValueFunction
from slstd_agents.settings import Settings, setting
from slstd_agents.snapshots import SavedArrays, Snapshot, nested

_UPKEEP_STEPS = 50


@dataclass(frozen=True, kw_only=True)
class OnePassSettings(Settings):
    """With these defaults an estimator runs as its paper has it."""

    warmup: int = setting(0, "steps held back to find the observations' scale", 0, 100_000)
    scale_rewards: bool = setting(False, "learn in units of the largest reward seen")
    optimistic: bool = setting(False, "start values at the warm-up's mean reward / (1 − γ)")
    action_gap: float = setting(0.0, "share by which targets widen gaps between actions", 0, 0.95)
    average_steps: int = setting(1, "the policy averages θ over about this many steps", 1, 10**9)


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
        self._optimistic = settings.optimistic and function.head_rows > 0 and gamma < 1
        self._largest_reward = 0.0 if self._scales_rewards else np.inf
        self.operator = Operator(gamma, settings.action_gap, maximize, 1.0, 0.0)
        self.estimator = self.new_estimator()

        held = max(settings.warmup, 20 * function.needs_data)
        held *= function.needs_data or self._optimistic
        self._held = empty_batch(held, function.observations.size, function.actions)
        self._steps = 0
        self._running = Running(
            counts=np.zeros(2, np.int64),
            average=self.estimator.theta.copy(),
            average_steps=settings.average_steps,
            moments=function.scaler.moments if function.scaler.adaptive else np.zeros((0, 0)),
            inputs=np.zeros_like(function.inputs),
            next_inputs=np.zeros_like(function.inputs),
            all_actions=np.ones(function.actions),
        )
        self.choose = function.chooser(self.estimator.theta)
        self._loop: Callable[..., int] | None = None
        self._preview: tuple[int, OnePassLearner] | None = None

    @abstractmethod
    def new_estimator(self) -> Any:
        """The estimator's state before any data."""

    @abstractmethod
    def estimator_arrays(self) -> dict[str, np.ndarray]:
        """Those of the estimator's arrays that learning changes."""

    def forget(self, steps: int) -> None:
        """Apply `steps` steps' worth of forgetting."""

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
            self._try_user_function(batch.rows(slice(1)))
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

    def _try_user_function(self, batch: Batch) -> None:
        """Fail now, before anything changes, if the user's function fails on these rows."""
        if self.function.callback is not None:
            for observations in (batch.observations, batch.next_observations[~batch.terminated]):
                self.function.values(self.estimator.theta, observations)

    def _hold(self, batch: Batch) -> None:
        self._try_user_function(batch)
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
            self.calibrated()
        if np.abs(held.rewards).max() > self._largest_reward:
            self._rescale(float(np.abs(held.rewards).max()))
        if self._optimistic:
            mean = max(float(held.rewards.mean()), 0.0) / self.operator.reward_scale
            self.operator = self.operator._replace(offset=mean / (1 - self.operator.gamma))
        self.learn(held)

    def calibrated(self) -> None:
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
        }

    def _arrays(self) -> dict[str, np.ndarray]:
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
            **self._arrays(),
            **nested("model", self.function.snapshot()),
        }

    def restore(self, saved: SavedArrays) -> None:
        self.function.restore(saved.within("model"))
        if saved.flag("warming_up"):
            self._steps = saved.count("steps", len(self._held.rewards) - 1)
        else:
            self._steps, self._held = saved.count("steps"), self._held.rows(np.arange(0))
            if self.function.needs_data:
                self.calibrated()
        saved.indices("counts", (2,), 0, 2**62)
        saved.indices("held.actions", (None,), 0, self.function.actions - 1)
        saved.fill(self._arrays())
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
