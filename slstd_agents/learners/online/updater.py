"""Feeds rows to the compiled loop, and does between them what is rare enough to run in Python.

That is units of reward, the rule's upkeep, rescaling the inputs, fading the gap and restarts.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.defaults.scaling import CAUTIOUS_AVERAGE, WILD_REWARD
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.glitches import is_exposed, without_glitches
from slstd_agents.learners.learner import try_user_function
from slstd_agents.learners.online.loop import (
    AGE,
    COUNTS,
    RESTARTS,
    UPDATES,
    learn_rows,
    plain_loop,
)
from slstd_agents.learners.online.noise import NoiseFilter
from slstd_agents.learners.online.python_rules import python_estimator
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.learners.online.traces import Traces
from slstd_agents.learners.unlogged import rank_outputs_last
from slstd_agents.learners.wild_rewards import RewardCap
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.units import ValueUnits, largest_reward, rescale
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested


class Updater:
    """Applies a rule to each row as it comes. If the rule needs data, `calibrate` comes first.

    Args:
        caps_rewards: Whether wild rewards are cut down, if the rewards are scaled.
    """

    def __init__(
        self,
        rule: UpdateRule,
        seed: int,
        *,
        optimistic: bool,
        action_gap: float,
        restart: bool,
        caps_rewards: bool,
    ) -> None:
        function, settings = rule.function, rule.settings
        self.rule, self.function, self._seed = rule, function, seed
        self._noise = NoiseFilter(function)
        # Units can change only where some parameters scale the values.
        self.scales_rewards = settings.scale_rewards and function.head_rows > 0
        self._largest_reward = 0.0 if self.scales_rewards else np.inf
        self.cap = RewardCap.new() if caps_rewards and self.scales_rewards else None
        self.gap_fades = False
        self._estimator, self.callback = rule.estimator, None
        if self._estimator is None or not rule.is_compiled():
            bridge = python_estimator(
                partial(rule.run_users, rule.update), rule.theta, function, rule.gamma
            )
            self._estimator, self.callback = bridge
        trace = getattr(rule, "trace", np.zeros(0))
        self.traces = Traces(trace) if trace.size else None
        skips_glitches = is_exposed(function)
        keeps_moments = function.scaler.adaptive or not function.observations.discrete.all()
        self.loop = plain_loop(function, rule.theta, rule.gamma)._replace(
            units=ValueUnits(
                offset=tuned.OPTIMISM if optimistic and self.scales_rewards else 0.0,
                action_gap=action_gap if rule.gamma else 0.0,
            ),
            average_steps=settings.average_steps,
            average_share=settings.average_share,
            trace=trace.reshape(-1),
            latest_values=np.zeros(function.actions * (restart and self.scales_rewards)),
            moments=function.scaler.moments if keeps_moments else np.zeros((0, 0)),
            skips_glitches=skips_glitches,
        )
        self.steps = 0
        self._learn_rows: Callable[..., int] | None = None

    def learn(self, batch: Batch) -> None:
        cap = self.cap
        if (
            len(batch.rewards) == 1
            and (size := abs(batch.rewards.item())) <= self._largest_reward
            and (cap is None or cap.is_plain(size, batch.terminated.item()))
        ):
            self._update(batch)
            return
        if cap is None:
            self._learn_all(batch)
            return
        first, before, visits = self.steps, cap.copy(), self.loop.visits.copy()
        try:
            self._learn_all(batch._replace(rewards=cap.add(batch, first, visits)))
        except BaseException:  # rows that were not learned must not count
            before.add(batch.rows(slice(self.steps - first)), first, visits)
            self.cap = before
            raise
        if self._largest_reward > tuned.DISOWNED * cap.limits.max():
            self._disown_rewards(cap.limits.max())

    def _learn_all(self, rows: Batch) -> None:
        first = self.steps
        while (start := self.steps - first) < len(rows.rewards):
            self._learn_some(rows.rows(slice(start, None)) if start else rows)

    def _disown_rewards(self, size: float) -> None:
        """The first rewards had no others to be judged by, and are now seen to have been wild."""
        self._rescale(size / WILD_REWARD)
        self.set_units(offset=tuned.OPTIMISM if self.loop.units.offset else 0.0)
        self.loop.returns[:] = 0.0
        self._restart()

    def expect_rewards(self, rows: Batch) -> Batch:
        """In rows that are all at hand, a real reward is believed the first time. Caps them."""
        if self.cap is None:
            return rows
        self.cap.expect(rows)
        return rows._replace(rewards=self.cap.capped(rows))

    def calibrate(self, rows: Batch, sample: Batch | None) -> None:
        """Fit the model and the units to the warm-up's rows, and to a log's `sample` if any."""
        believed = self.expect_rewards(rows)
        self._noise.calibrate(believed)
        self._fit_model(believed, sample)
        usual = rows.rewards[believed.rewards == rows.rewards]
        if (largest := largest_reward(usual)) > self._largest_reward:
            self._rescale(largest)

    def _fit_model(self, rows: Batch, sample: Batch | None = None) -> None:
        function = self.function
        if function.needs_data:
            seen = np.vstack([rows.observations, rows.next_observations])
            function.calibrate(seen, np.random.default_rng(self._seed))
            if sample is not None and isinstance(function, LinearFunction):
                # Online, the correlations change with the policy. A log's are all there will be.
                function.basis.align(function.compiled, function.scaler, sample.observations)
        elif len(self.loop.moments):
            function.scaler.fit(rows.observations)
        if self.loop.skips_glitches:
            rows = without_glitches(self.loop.moments, rows)
        self.rule.calibrate(rows)

    def set_units(self, **changes: float) -> None:
        self.loop = self.loop._replace(units=self.loop.units._replace(**changes))

    @contextmanager
    def cautious(self) -> Iterator[None]:
        """Bound the targets and, if there is earlier learning to keep, average over much of it."""
        usual = self.loop
        self.loop = usual._replace(bounds_targets=True)
        if usual.counts[UPDATES] and usual.average_steps > 1:
            share = max(usual.average_share, CAUTIOUS_AVERAGE)
            self.loop = self.loop._replace(average_steps=2**62, average_share=share)
        try:
            yield
        finally:
            self.loop = usual._replace(units=self.loop.units)

    def drop_action_gap(self) -> None:
        if self.loop.counts[UPDATES]:  # θ holds the gap, and needs time to unlearn it
            self.gap_fades = True
        else:
            self.set_units(action_gap=0.0)

    def rank_last(self, logged: Flags, observations: Floats) -> None:
        for theta in (self.rule.theta, self.loop.average):
            rank_outputs_last(self.function, theta, logged, observations)

    def _learn_some(self, batch: Batch) -> None:
        """Learn rows up to the next event that Python must handle."""
        due = self.rule.upkeep_steps - self.steps % self.rule.upkeep_steps
        count = min(due, self.function.rows_between_returns(10 * self.function.size**2))
        sizes = np.abs(batch.rewards[:count])
        if sizes[0] > self._largest_reward:
            try_user_function(self.function, self.rule.theta, batch.rows(slice(1)))
            self._rescale(float(sizes[0]))
        larger = np.flatnonzero(sizes > self._largest_reward)
        batch = batch.rows(slice(larger[0] if len(larger) else count))
        if self.traces is not None:
            batch = batch.rows(slice(self.traces.rows_without_swap(batch)))
        self._update(batch)

    def _update(self, batch: Batch) -> None:
        model, traces = self.function.compiled, self.traces
        if self._learn_rows is None:
            self._learn_rows = learn_rows.entry(self._estimator, model, self.loop, batch)
        if traces is not None:
            traces.enter(batch.episodes.item(0))
        learned = self._learn_rows(self._estimator, model, self.loop, batch)
        self.steps += learned
        if learned < len(batch.rewards):
            self._raise_failure()
        if traces is not None:
            traces.leave(batch)
        if self._noise.is_on:
            self._noise.recent.hold(batch)
        if self.steps % self.rule.upkeep_steps == 0:
            if (rows := self._noise.review()) is not None:
                self._fit_model(rows)  # the features change, so θ starts again
                self._restart_average()
            self.rule.upkeep(int(self.loop.counts[AGE]))
            if self.function.scaler.adaptive:
                self.function.scaler.refresh()
            if len(self.loop.latest_values):
                self._restart_if_runaway()
            if self.gap_fades and (gap := self.loop.units.action_gap):
                self.set_units(action_gap=max(gap - tuned.GAP_FADE * self.rule.upkeep_steps, 0.0))

    def _raise_failure(self) -> None:
        self.function.raise_callback_error()
        if self.callback is not None:
            self.callback.raise_pending()
        raise FloatingPointError(
            f"learning has diverged: step {self.steps + 1:,} would not be finite, so it was "
            "not applied. Try a smaller learning rate or prior."
        )

    def _restart_if_runaway(self) -> None:
        """Learning off policy can diverge, and does not come back by itself."""
        loop = self.loop
        horizon = 1 + (1 / (1 - loop.gamma) if loop.gamma < 1 else self.steps)
        if abs(loop.latest_values.max()) > tuned.RUNAWAY * horizon:
            self._restart()

    def _restart(self) -> None:
        self.rule.restart()
        self._restart_average()
        self.loop.counts[RESTARTS] += 1

    def _restart_average(self) -> None:
        self.loop.average[:] = self.rule.theta
        self.loop.counts[AGE] = 0

    def _rescale(self, scale: float) -> None:
        old = self._largest_reward or scale  # until the first reward the values have no units
        for theta in (self.rule.theta, self.loop.average):
            rescale(self.function, theta, old, scale)
        self.set_units(reward_scale=scale, offset=self.loop.units.offset * (old / scale))
        self._largest_reward = scale
        self.rule.run_users(self.rule.rescale, old / scale)

    def snapshot(self) -> Snapshot:
        return {
            "steps": self.steps,
            "largest_reward": self._largest_reward if self.scales_rewards else 0.0,
            "visits": self.loop.visits,
            "offset": self.loop.units.offset,
            "gap": self.loop.units.action_gap,
            "average": self.loop.average,
            "returns": self.loop.returns,
            **{name: self.loop.counts[place] for place, name in enumerate(COUNTS)},
            **nested("cap", {} if self.cap is None else self.cap.snapshot()),
            **nested("noise", self._noise.snapshot()),
            **nested("rule", self.rule.snapshot()),
            **nested("traces", {} if self.traces is None else self.traces.snapshot()),
            **nested("model", self.function.snapshot()),
        }

    def restore(self, saved: SavedArrays) -> None:
        self.function.restore(saved.within("model"))
        self._noise.restore(saved.within("noise"))
        self.rule.restore(saved.within("rule"))
        if self.traces is not None:
            self.traces.restore(saved.within("traces"))
        self.steps = saved.count("steps")
        saved.fill({"average": self.loop.average, "returns": self.loop.returns})
        for place, name in enumerate(COUNTS):
            self.loop.counts[place] = saved.count(name)
        # A single number stands for every action.
        self.loop.visits[:] = saved.indices("visits", (None,), 0, 2**62)
        if self.cap is not None:
            saved.within("cap").fill(self.cap.snapshot())
        largest = saved.number("largest_reward", 0)
        if self.scales_rewards:
            self._largest_reward = largest
        offset, gap = saved.number("offset"), saved.number("gap", 0, 1)
        self.set_units(reward_scale=largest or 1.0, offset=offset, action_gap=gap)
