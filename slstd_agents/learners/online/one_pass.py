"""Learning from each transition once, in constant memory.

This decides when each row reaches the `Updater`: after a warm-up that finds the observations'
scale, a few at a time until none is held, and in random order from a log.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.defaults import scaling
from slstd_agents.experience.batch import Batch, restored_batch
from slstd_agents.learners.batch.targets import return_bounds
from slstd_agents.learners.glitches import expect_readings
from slstd_agents.learners.learner import Learner, try_user_function
from slstd_agents.learners.online.loop import GUARDED, RESTARTS, UPDATES, LoopState
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.learners.online.updater import Updater
from slstd_agents.learners.online.warm_up import HeldRows
from slstd_agents.learners.unlogged import barely_tried, logged_actions, without_unlogged
from slstd_agents.models.solution import UNBOUNDED, Solution
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Settings, setting

_PART_ROWS = 1_000  # of a log, between two looks at whether the values have run away


class ControlSettings(Settings):
    """These would only distort the values of a fixed policy."""

    optimistic: bool = setting(False, "start values at half the largest reward, and not at 0")
    action_gap: float = setting(0.0, "share of an action's regret that targets give up", 0, 0.95)
    bound_values: bool = setting(False, "keep values within the returns that the rewards allow")
    restart: bool = setting(False, "start again if values run far beyond what rewards allow")
    shuffle: bool = setting(False, "`fit` takes a log's rows in random order")
    avoid_unlogged: bool = setting(False, "after `fit`, rate untried actions below the others")
    caps_rewards: ClassVar[bool] = True


class _NoControl(ControlSettings):
    """For the values of a fixed policy, in which every reward counts in full."""

    caps_rewards = False


class OnePassLearner(Learner):
    def __init__(self, rule: UpdateRule, seed: int) -> None:
        function, settings = rule.function, rule.settings
        self.rule, self.function, self.seed = rule, function, seed
        self._control = settings if isinstance(settings, ControlSettings) else _NoControl()
        self._updater = Updater(
            rule,
            seed,
            optimistic=self._control.optimistic,
            action_gap=self._control.action_gap,
            restart=self._control.restart,
            caps_rewards=self._control.caps_rewards,
        )
        self.caps_rewards = self._updater.cap is not None
        self.needs_trajectories = self._updater.traces is not None
        self.follows_episodes = self.needs_trajectories or self._updater.callback is not None
        self.choose = function.chooser(rule.theta)
        self.warmup_steps = max(settings.warmup, tuned.LEAST_WARMUP) if rule.needs_data else 0
        self._is_warming_up, self._held = rule.needs_data, HeldRows(function.actions)
        # The rows that one step learns while some are held, its own share among them.
        self._pace = max(scaling.CATCH_UP_ROWS, scaling.CATCH_UP_WORK // function.size**2)
        self._preview: OnePassLearner | None = None
        self._estimate: tuple[int, Floats] | None = None

    @property
    def loop(self) -> LoopState:
        return self._updater.loop

    @property
    def _steps(self) -> int:
        return self._updater.steps + self._held.count

    def learn(self, batch: Batch) -> None:
        if not (self._is_warming_up or self._held.count):
            self._updater.learn(batch)
            return
        try_user_function(self.function, self.rule.theta, batch)
        rows = len(batch.rewards)
        room = self.warmup_steps - self._steps if self._is_warming_up else 0
        if not self._is_warming_up:
            self._catch_up(batch, rows * self._pace)
        elif rows < room:
            self._held.hold(batch)
        else:
            rewind = self._rewinder()  # ending the warm-up can fail halfway
            try:
                self._held.hold(batch.rows(slice(room)))
                self._end_warmup()
                self._catch_up(batch.rows(slice(room, None)), (1 + rows - room) * self._pace)
            except BaseException:
                rewind()
                raise

    def _end_warmup(self, sample: Batch | None = None) -> None:
        self._is_warming_up, self._preview = False, None
        self._updater.calibrate(self._held.rows(), sample)

    def _catch_up(self, batch: Batch, most: int) -> None:
        """Learn up to `most` rows, the held ones first, and hold the rest."""
        most -= self._learn_held(most)
        if most:
            self._updater.learn(batch.rows(slice(most)))
        self._held.hold(batch.rows(slice(most, None)))

    def _learn_held(self, most: int) -> int:
        updater, held = self._updater, self._held
        count = left = min(most, held.count)
        while left:
            rows, before = held.first(left), updater.steps
            try:
                updater.learn(rows)
            finally:
                held.drop(updater.steps - before)
            left -= len(rows.rewards)
        if not held.count:
            self._preview = None
        return count

    def expect(self, log: Batch) -> None:
        """Look over a log whose rows come next, in any order."""
        if self.loop.skips_glitches:
            expect_readings(self.loop.moments, log)

    def fit(self, batch: Batch) -> None:
        batch = self._updater.expect_rewards(batch)
        self.expect(batch)
        if self._control.shuffle and not self.needs_trajectories:
            rng = np.random.default_rng([self.seed, self._steps])
            batch = batch.rows(rng.permutation(len(batch.rewards)))
        updater, self._preview = self._updater, None
        if not self.loop.counts[UPDATES]:
            updater.set_units(offset=0.0)  # in a log, optimism would only favour what it lacks
        low, high = return_bounds(batch, self.loop.gamma)
        self.loop.returns[:] = min(low, self.loop.returns[0]), max(high, self.loop.returns[1])
        visits = self.loop.visits
        if self._held.count:
            visits = visits + np.bincount(self._held.rows().actions, minlength=len(visits))
        logged = logged_actions(batch, len(visits)) | (visits > 0) & ~barely_tried(visits, batch)
        logged |= not self._control.avoid_unlogged
        if not logged.all():
            updater.drop_action_gap()
        rewind = self._rewinder() if self._control.bound_values else None
        if not self._take_log(batch, logged, stop_at_restart=rewind is not None) and rewind:
            # A restart threw away all that was known. Bounds prevent that, but cut off every
            # target that overshoots by chance, so they are the second choice.
            rewind()
            with updater.cautious():
                self._take_log(batch, logged, stop_at_restart=False)
        if not self._is_warming_up:
            updater.rank_last(logged, batch.observations)

    def _take_log(self, log: Batch, logged: Flags, *, stop_at_restart: bool) -> bool:
        """Whether it got to the end. No row is left held, unless the warm-up goes on."""
        restarts, start = self.loop.counts[RESTARTS], 0
        if self._is_warming_up:
            start = self.warmup_steps - self._steps
            early = without_unlogged(log.rows(slice(start)), logged)
            try_user_function(self.function, self.rule.theta, early)
            self._held.hold(early)
            if self._steps < self.warmup_steps:
                return True
            is_sample = self._control.shuffle and len(log.rewards) >= self.warmup_steps
            self._end_warmup(log.rows(slice(_PART_ROWS)) if is_sample else None)
        self._learn_held(self._held.count)
        for first in range(start, len(log.rewards), _PART_ROWS):
            if stop_at_restart and self.loop.counts[RESTARTS] > restarts:
                break
            part = log.rows(slice(first, first + _PART_ROWS))
            self._updater.learn(without_unlogged(part, logged))
        return not stop_at_restart or self.loop.counts[RESTARTS] == restarts

    def _rewinder(self) -> Callable[[], None]:
        """A function that puts the learner back as it is now."""
        return partial(self.restore, SavedArrays(copy.deepcopy(self.snapshot())))

    def drop_action_gap(self) -> None:
        self._updater.drop_action_gap()
        self._preview = None

    def _settled(self) -> OnePassLearner:
        """This learner or, while it holds rows, a copy that has learned them."""
        if not self._held.count:
            return self
        twin, self._preview = self._preview, None
        missed = 0 if twin is None else self._steps - twin._steps
        # In the warm-up the scale depends on every row, so a new row needs a new copy.
        if twin is None or missed > (0 if self._is_warming_up else self._held.count):
            twin = self._caught_up_copy()
        elif missed:
            twin.learn(self._held.rows().rows(slice(-missed, None)))
        self._preview = twin
        return twin

    def _caught_up_copy(self) -> OnePassLearner:
        rule = type(self.rule)(self.function.copy(), self.rule.settings, self.rule.gamma)
        twin, rows = OnePassLearner(rule, self.seed), self._held.rows()
        twin.restore(SavedArrays(self.snapshot()))
        twin._updater.gap_fades = self._updater.gap_fades
        if self._is_warming_up:
            twin._end_warmup()
        twin._learn_held(self._held.count)
        if self._is_warming_up and self._control.avoid_unlogged:
            twin._updater.rank_last(logged_actions(rows, self.function.actions), rows.observations)
        return twin

    def solution(self) -> Solution:
        if (settled := self._settled()) is not self:
            return settled.solution()
        if self._estimate is None or self._estimate[0] != self.loop.counts[UPDATES]:
            self._estimate = int(self.loop.counts[UPDATES]), self.rule.estimate(self.loop.average)
        is_bounded = self._control.bound_values and self._updater.scales_rewards and self._steps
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
        held = self._held.rows().snapshot() if self._held.count else {}
        own = {"steps": self._steps, "warming_up": self._is_warming_up, **nested("held", held)}
        return self._updater.snapshot() | own

    def restore(self, saved: SavedArrays) -> None:
        function, updater = self.function, self._updater
        updater.restore(saved)
        rows = restored_batch(saved.within("held"), function.observations, function.actions)
        self._held, self._preview, self._estimate = HeldRows(function.actions), None, None
        self._held.hold(rows)
        self._is_warming_up = saved.flag("warming_up")
        if self._is_warming_up and updater.steps >= self.warmup_steps:
            raise ValueError("it is still warming up after the end of its warm-up")
        updater.steps -= self._held.count
        lacks_places = self.needs_trajectories and len(rows.episodes) != self._held.count
        if lacks_places or updater.steps < 0 or (self._is_warming_up and updater.steps):
            raise ValueError("the rows of its warm-up do not match its count of steps")
