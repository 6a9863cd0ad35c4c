"""Learning from each transition once, in constant memory.

This puts around an update rule what ordinary tasks need and the papers do not have: a warm-up that
finds the observations' scale, units of reward, optimism, the action gap, averaging and restarts.
Each is off unless a setting turns it on.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.defaults.scaling import WILD_REWARD
from slstd_agents.estimators.bellman import lasting_return
from slstd_agents.experience.batch import Batch, restored_batch
from slstd_agents.learners.learner import Learner, try_user_function
from slstd_agents.learners.online.loop import (
    AGE,
    COUNTS,
    GUARDED,
    RESTARTS,
    UPDATES,
    learn_rows,
    plain_loop,
)
from slstd_agents.learners.online.python_rules import python_estimator
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.learners.online.traces import Traces
from slstd_agents.learners.online.warm_up import WarmUp
from slstd_agents.learners.unlogged import logged_actions, parts_without_unlogged, rank_outputs_last
from slstd_agents.models.solution import UNBOUNDED, Solution
from slstd_agents.models.units import ValueUnits, largest_reward, rescale
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Settings, setting


class ControlSettings(Settings):
    """These would only distort the values of a fixed policy."""

    optimistic: bool = setting(False, "start values at half the largest reward, and not at 0")
    action_gap: float = setting(0.0, "share of an action's regret that targets give up", 0, 0.95)
    bound_values: bool = setting(False, "keep values within the returns that the rewards allow")
    restart: bool = setting(False, "start again if values run far beyond what rewards allow")
    shuffle: bool = setting(False, "`fit` takes a log's rows in random order")
    avoid_unlogged: bool = setting(False, "after `fit`, rate untried actions below the others")


class OnePassLearner(Learner):
    def __init__(self, rule: UpdateRule, seed: int) -> None:
        function, settings = rule.function, rule.settings
        self.rule, self.function, self.seed = rule, function, seed
        control = settings if isinstance(settings, ControlSettings) else ControlSettings()
        self._control = control
        # Units can change only where some parameters scale the values.
        self._scales_rewards = settings.scale_rewards and function.head_rows > 0
        self._largest_reward = 0.0 if self._scales_rewards else np.inf
        self._doubts_rewards = self._scales_rewards and control is settings
        self._doubted_reward = 0.0
        self._gap_fades = False
        self._estimator, self._callback = rule.estimator, None
        if self._estimator is None or not rule.is_compiled():
            bridge = python_estimator(
                partial(rule.run_users, rule.update), rule.theta, function, rule.gamma
            )
            self._estimator, self._callback = bridge
        trace = getattr(rule, "trace", np.zeros(0))
        self._traces = Traces(trace) if trace.size else None
        self.needs_trajectories = self._traces is not None
        self.follows_episodes = self.needs_trajectories or self._callback is not None
        self.loop = plain_loop(function, rule.theta, rule.gamma)._replace(
            units=ValueUnits(
                offset=tuned.OPTIMISM if control.optimistic and self._scales_rewards else 0.0,
                action_gap=control.action_gap if rule.gamma else 0.0,
            ),
            average_steps=settings.average_steps,
            average_share=settings.average_share,
            trace=trace.reshape(-1),
            latest_values=np.zeros(function.actions * (control.restart and self._scales_rewards)),
            moments=function.scaler.moments if function.scaler.adaptive else np.zeros((0, 0)),
        )
        self.choose = function.chooser(rule.theta)
        self.warmup_steps = max(settings.warmup, tuned.LEAST_WARMUP) if rule.needs_data else 0
        self._warm_up = WarmUp(self.warmup_steps, function.actions) if rule.needs_data else None
        self._steps = 0
        self._learn_rows: Callable[..., int] | None = None
        self._preview: tuple[int, OnePassLearner] | None = None
        self._estimate: tuple[int, Floats] | None = None

    def learn(self, batch: Batch) -> None:
        rewards = batch.rewards
        if (
            len(rewards) == 1
            and self._warm_up is None
            and abs(rewards.item()) <= self._largest_reward
        ):
            self._update(batch)
            return
        start = 0
        while start < len(rewards):
            rest = batch.rows(slice(start, None)) if start else batch
            warm_up = self._warm_up
            start += self._learn_some(rest) if warm_up is None else self._hold(warm_up, rest)

    def fit(self, batch: Batch) -> None:
        restarts = self.loop.counts[RESTARTS]
        rewind = self._rewinder() if self._control.bound_values else None
        self._fit(batch)
        if rewind is None or self.loop.counts[RESTARTS] == restarts:
            return
        # A restart threw away all that was known. Bounds prevent that, but cut off every target
        # that overshoots by chance, so they are the second choice.
        rewind()
        self.loop = self.loop._replace(next_values=np.zeros(self.function.actions))
        try:
            self._fit(batch)
        finally:
            self.loop = self.loop._replace(next_values=np.zeros(0))

    def _rewinder(self) -> Callable[[], None]:
        """A function that puts the learner back as it is now."""
        before = SavedArrays(copy.deepcopy(self.snapshot()))

        def rewind() -> None:
            self._warm_up = WarmUp(self.warmup_steps, self.function.actions)
            self._estimate = None
            self.restore(before)

        return rewind

    def _fit(self, batch: Batch) -> None:
        if not self.loop.counts[UPDATES]:
            self._set_units(offset=0.0)  # in a log, optimism would only favour what it lacks
        if self._control.shuffle and not self.needs_trajectories:
            rng = np.random.default_rng([self.seed, self._steps])
            batch = batch.rows(rng.permutation(len(batch.rewards)))
        self._expect_rewards(batch.rewards)
        lasting = lasting_return(batch.rewards, batch.terminated, self.loop.gamma)
        lasting = np.append(lasting, self.loop.returns)
        self.loop.returns[:] = lasting.min(), lasting.max()
        logged = logged_actions(batch, self.function.actions) | self.loop.tried
        if logged.all() or not self._control.avoid_unlogged:
            self.learn(batch)
            return
        self.drop_action_gap()
        for part in parts_without_unlogged(batch, logged):
            self.learn(part)
        if self._warm_up is None:
            self._rank_last(logged, batch.observations)

    def drop_action_gap(self) -> None:
        if self.loop.counts[UPDATES]:  # θ holds the gap, and needs time to unlearn it
            self._gap_fades = True
        else:
            self._set_units(action_gap=0.0)

    def _learn_some(self, batch: Batch) -> int:
        """Learn rows up to the next event that Python must handle. Returns how many."""
        due = self.rule.upkeep_steps - self._steps % self.rule.upkeep_steps
        count = min(due, self.function.rows_between_returns(10 * self.function.size**2))
        sizes = np.abs(batch.rewards[:count])
        if sizes[0] > self._largest_reward:
            try_user_function(self.function, self.rule.theta, batch.rows(slice(1)))
            if sizes[0] > (most := self._most_believed()):
                self._doubted_reward = float(sizes[0])
                self._rescale(most)
                first = batch.rows(slice(1))
                self._update(first._replace(rewards=np.copysign(most, first.rewards)))
                return 1
            self._rescale(float(sizes[0]))
        larger = np.flatnonzero(sizes > self._largest_reward)
        batch = batch.rows(slice(larger[0] if len(larger) else count))
        if self._traces is not None:
            batch = batch.rows(slice(self._traces.rows_without_swap(batch)))
        self._update(batch)
        return len(batch.rewards)

    def _most_believed(self) -> float:
        """A reward that dwarfs all others is cut down to this size. If it recurs, it is real."""
        known = max(self._largest_reward, self._doubted_reward)
        return WILD_REWARD * known if known and self._doubts_rewards else np.inf

    def _expect_rewards(self, rewards: Floats) -> None:
        """In rows that are all at hand, a size that recurs is believed the first time."""
        if len(rewards) > 1:
            second = np.partition(np.abs(rewards), -2)[-2]
            self._doubted_reward = max(self._doubted_reward, float(second))

    def _update(self, batch: Batch) -> None:
        model, traces = self.function.compiled, self._traces
        if self._learn_rows is None:
            self._learn_rows = learn_rows.entry(self._estimator, model, self.loop, batch)
        if traces is not None:
            traces.enter(batch.episodes.item(0))
        learned = self._learn_rows(self._estimator, model, self.loop, batch)
        self._steps += learned
        if learned < len(batch.rewards):
            self._raise_failure()
        if traces is not None:
            traces.leave(batch)
        if self._steps % self.rule.upkeep_steps == 0:
            self.rule.upkeep(int(self.loop.counts[AGE]))
            if self.function.scaler.adaptive:
                self.function.scaler.refresh()
            if len(self.loop.latest_values):
                self._restart_if_runaway()
            if self._gap_fades and (gap := self.loop.units.action_gap):
                self._set_units(action_gap=max(gap - tuned.GAP_FADE * self.rule.upkeep_steps, 0.0))

    def _raise_failure(self) -> None:
        self.function.raise_callback_error()
        if self._callback is not None:
            self._callback.raise_pending()
        raise FloatingPointError(
            f"learning has diverged: step {self._steps + 1:,} would not be finite, so it was "
            "not applied. Try a smaller learning rate or prior."
        )

    def _restart_if_runaway(self) -> None:
        """Learning off policy can diverge, and does not come back by itself."""
        loop = self.loop
        horizon = 1 + (1 / (1 - loop.gamma) if loop.gamma < 1 else self._steps)
        if abs(loop.latest_values.max()) > tuned.RUNAWAY * horizon:
            self.rule.restart()
            loop.average[:] = self.rule.theta
            loop.counts[RESTARTS] += 1
            loop.counts[AGE] = 0

    def _hold(self, warm_up: WarmUp, batch: Batch) -> int:
        batch = batch.rows(slice(warm_up.room))
        try_user_function(self.function, self.rule.theta, batch)
        if len(batch.rewards) < warm_up.room:
            self.loop.tried[batch.actions] = True
            warm_up.hold(batch)
            self._steps += len(batch.rewards)
            return len(batch.rewards)
        # This step learns all the held rows, so it can fail halfway.
        rewind = self._rewinder()
        try:
            warm_up.hold(batch)
            self._end_warmup(warm_up.rows())
        except BaseException:
            rewind()
            raise
        return len(batch.rewards)

    def _end_warmup(self, rows: Batch) -> None:
        self._warm_up, self._steps, self._preview = None, 0, None
        if self.function.needs_data:
            seen = np.vstack([rows.observations, rows.next_observations])
            self.function.calibrate(seen, np.random.default_rng(self.seed))
        self.rule.calibrate(rows)
        self._expect_rewards(rows.rewards)
        believed = rows.rewards[np.abs(rows.rewards) <= self._most_believed()]
        if (largest := largest_reward(believed)) > self._largest_reward:
            self._rescale(largest)
        self.learn(rows)

    def _set_units(self, **changes: float) -> None:
        self.loop = self.loop._replace(units=self.loop.units._replace(**changes))
        self._preview = None

    def _rescale(self, scale: float) -> None:
        old = self._largest_reward or scale  # until the first reward the values have no units
        for theta in (self.rule.theta, self.loop.average):
            rescale(self.function, theta, old, scale)
        self._set_units(reward_scale=scale, offset=self.loop.units.offset * (old / scale))
        self._largest_reward = scale
        self.rule.run_users(self.rule.rescale, old / scale)

    def _rank_last(self, logged: Flags, observations: Floats) -> None:
        for theta in (self.rule.theta, self.loop.average):
            rank_outputs_last(self.function, theta, logged, observations)

    def _settled(self) -> "OnePassLearner":
        """This learner or, during its warm-up, a copy that has learned from the held rows."""
        if self._warm_up is None or not self._steps:
            return self
        if self._preview is None or self._preview[0] != self._steps:
            rule = type(self.rule)(self.function.copy(), self.rule.settings, self.rule.gamma)
            twin, rows = OnePassLearner(rule, self.seed), self._warm_up.rows()
            twin.restore(SavedArrays(self.snapshot()))
            twin._end_warmup(rows)
            if self._control.avoid_unlogged:
                twin._rank_last(logged_actions(rows, self.function.actions), rows.observations)
            self._preview = self._steps, twin
        return self._preview[1]

    def solution(self) -> Solution:
        if (settled := self._settled()) is not self:
            return settled.solution()
        if self._estimate is None or self._estimate[0] != self.loop.counts[UPDATES]:
            self._estimate = int(self.loop.counts[UPDATES]), self.rule.estimate(self.loop.average)
        is_bounded = self._control.bound_values and self._scales_rewards and self._steps
        bounds = tuple(self.loop.returns.tolist()) if is_bounded else UNBOUNDED
        return Solution(self.function, self._estimate[1], self.loop.units, bounds)

    def largest_return(self) -> float:
        """The largest in size that the rewards so far allow."""
        return max(map(abs, self._settled().loop.returns.tolist()))

    def deviations(self, observations: Floats) -> Floats:
        settled = self._settled()
        return settled.loop.units.reward_scale * settled.rule.deviations(observations)

    def covariance(self) -> Floats:
        return self._settled().rule.covariance()

    def diagnostics(self) -> dict[str, Any]:
        return {
            "parameters": self.function.size,
            "updates": int(self.loop.counts[UPDATES]),
            "guarded_updates": int(self.loop.counts[GUARDED]),
            "restarts": int(self.loop.counts[RESTARTS]),
        }

    def snapshot(self) -> Snapshot:
        held = self._warm_up.rows().snapshot() if self._warm_up and self._steps else {}
        return {
            "steps": self._steps,
            "warming_up": self._warm_up is not None,
            "largest_reward": self._largest_reward if self._scales_rewards else 0.0,
            "doubted_reward": self._doubted_reward,
            "untried": np.flatnonzero(~self.loop.tried),
            "offset": self.loop.units.offset,
            "gap": self.loop.units.action_gap,
            "average": self.loop.average,
            "returns": self.loop.returns,
            **{name: self.loop.counts[place] for place, name in enumerate(COUNTS)},
            **nested("held", held),
            **nested("rule", self.rule.snapshot()),
            **nested("traces", {} if self._traces is None else self._traces.snapshot()),
            **nested("model", self.function.snapshot()),
        }

    def restore(self, saved: SavedArrays) -> None:
        function = self.function
        function.restore(saved.within("model"))
        self.rule.restore(saved.within("rule"))
        if self._traces is not None:
            self._traces.restore(saved.within("traces"))
        self._steps = saved.count("steps")
        if not saved.flag("warming_up"):
            self._warm_up = None
        elif self._warm_up is None or self._steps >= self.warmup_steps:
            raise ValueError("it is still warming up after the end of its warm-up")
        elif self._steps:
            rows = restored_batch(saved.within("held"), function.observations, function.actions)
            if len(rows.episodes if self.needs_trajectories else rows.rewards) != self._steps:
                raise ValueError("the rows of its warm-up do not match its count of steps")
            self._warm_up.hold(rows)
        saved.fill({"average": self.loop.average, "returns": self.loop.returns})
        for place, name in enumerate(COUNTS):
            self.loop.counts[place] = saved.count(name)
        self.loop.tried[:] = self._steps > 0
        self.loop.tried[saved.indices("untried", (None,), 0, function.actions - 1)] = False
        self._doubted_reward = saved.number("doubted_reward", 0)
        largest = saved.number("largest_reward", 0)
        if self._scales_rewards:
            self._largest_reward = largest
        offset, gap = saved.number("offset"), saved.number("gap", 0, 1)
        self._set_units(reward_scale=largest or 1.0, offset=offset, action_gap=gap)
