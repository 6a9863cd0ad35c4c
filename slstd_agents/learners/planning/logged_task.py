"""A model of a log in which policies are compared, with the uncertainty of that comparison.

An imagined episode starts at a logged row, and meets the disturbances that followed it: the
model's errors on the next rows, such as steps in a load or a set point.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.defaults import logs as tuned
from slstd_agents.defaults import planner
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.trajectories import pair_at_junctions
from slstd_agents.learners.planning.fitting import resampled
from slstd_agents.learners.planning.identities import no_identities
from slstd_agents.learners.planning.logged_law import (
    LoggedLaw,
    idle_levels,
    instrumented,
    jumpy_sensors,
    without_jumps,
)
from slstd_agents.learners.planning.network import Network, Singles
from slstd_agents.learners.planning.trials import discounted
from slstd_agents.learners.planning.world import (
    Experience,
    Rollout,
    World,
    extended,
    fit_world,
    imagine,
)


class Scenarios(NamedTuple):
    """Steps × episodes."""

    rows: Integers  # whose disturbances are met. An episode starts at its first
    is_recorded: np.ndarray  # while the rows are still those that followed the start

    def some(self, episodes: slice) -> Scenarios:
        return Scenarios(self.rows[:, episodes], self.is_recorded[:, episodes])


class Explanation(NamedTuple):
    """A model, and what it leaves over of each row. Together they give back the log."""

    world: World
    disturbances: Singles
    reward_errors: Singles  # of steps that go on, and of last steps

    @classmethod
    def of(cls, world: World, data: Experience) -> Explanation:
        inputs, moves = data.inputs, ~data.terminated
        disturbances = data.next_states - data.states - world.change(inputs)
        errors = data.rewards - np.vstack([world.reward(inputs), world.last_reward(inputs)])
        return cls(world, disturbances * moves, errors * [moves, ~moves])

    def met_errors(self, rows: Integers, goes_on: Singles) -> Singles:
        running, last = self.reward_errors[:, rows]
        return np.asarray(last + goes_on * (running - last))


type Player = Callable[[Explanation, Scenarios], Rollout]


class Outcome(NamedTuple):
    returns: Floats  # of each episode, in the fitted model
    departure: float  # from the logged law, in deviations of the log's noise
    straying: float  # the discounted share of steps outside the logged states

    @property
    def is_supported(self) -> bool:
        return self.departure <= tuned.SUPPORTED and self.straying <= tuned.STRAYING


def modelled_rows(log: Batch) -> Batch:
    """All of them, or unbroken stretches from all over a large log."""
    if (count := len(log.rewards)) <= tuned.MODELLED_ROWS:
        return log
    length = tuned.MODELLED_ROWS // tuned.STRETCHES
    starts = np.linspace(0, count - length, tuned.STRETCHES).astype(int)
    return log.rows((starts[:, None] + np.arange(length)).ravel())


def _fit_simplest(
    start: World, data: Experience, gamma: float, rng: np.random.Generator
) -> tuple[World, Floats, planner.WorldStyle]:
    """Linear dynamics and a quadratic reward, unless networks predict something far better.

    Networks also fit how a sensor's noise shows in quiet stretches, which misleads a design.
    """

    def fit(world: World, steps: int, style: planner.WorldStyle) -> tuple[World, Floats]:
        return fit_world(
            world, usual if style is tuned.LINEAR else data, steps, gamma, rng, style, idle
        )

    usual = without_jumps(data)
    idle, steps = idle_levels(data), planner.MODEL_STEPS
    linear, errors = fit(start, steps, tuned.LINEAR)
    is_missed = (errors > tuned.CURVED) & np.r_[~jumpy_sensors(data) | data.terminated.any(), True]
    if is_missed.any():
        curved, smaller = fit(start, steps, planner.NETWORKS)
        if (is_missed & (smaller < tuned.NONLINEAR * errors)).any():
            steps = min(steps + len(data.rewards), planner.MOST_MODEL_STEPS)
            return *fit(curved, steps, planner.NETWORKS), planner.NETWORKS
    # That two rare jumps never came together is no identity.
    linear = linear._replace(identities=no_identities(len(data.states)))
    return extended(linear, tuned.LINEAR_REACH), errors, tuned.LINEAR


class LoggedTask:
    def __init__(
        self,
        log: Batch,
        data: Experience,
        logged: LoggedLaw,
        start: World,
        gamma: float,
        rng: np.random.Generator,
    ) -> None:
        """`data` is the `log` in the planner's units, and the fit goes on from `start`."""
        self.data, self.logged, self.gamma, self._rng = data, logged, gamma, rng
        self.steps = int(np.clip(tuned.HORIZONS / (1 - gamma + 1e-9), 4, tuned.MOST_STEPS))
        world, self.errors, styles = _fit_simplest(start, data, gamma, rng)
        self.fitted, self.is_linear = Explanation.of(world, data), styles is tuned.LINEAR
        signs, ends = rng.standard_normal((tuned.DRAWS, tuned.BLOCKS)), data.terminated
        worlds = [world] * tuned.DRAWS
        for name, rows, targets, style in (
            ("change", ~ends, data.next_states - data.states, styles.dynamics),
            ("reward", ~ends, data.rewards[None], styles.reward),
            ("last_reward", ends, data.rewards[None], planner.REWARD),
        ):
            if count := rows.sum():
                points = data.inputs[:, rows], targets[:, rows]
                blocks = signs[:, np.arange(count) * tuned.BLOCKS // count]
                parts: list[Any] = resampled(getattr(world, name), *points, style, blocks)
                worlds = [w._replace(**{name: p}) for w, p in zip(worlds, parts, strict=True)]
        self._draws = [Explanation.of(each, data) for each in worlds]
        unplaced = log._replace(episodes=log.episodes[:0], steps=log.steps[:0])
        self._following = pair_at_junctions(unplaced, rng)
        change = instrumented(world.change, data, self.fitted.disturbances, logged, self._following)
        self.rival = Explanation.of(world._replace(change=change), data)

    @property
    def lacks_memory(self) -> bool:
        """Whether both the logged law and the plant have a state that the observation lacks."""
        rows = np.flatnonzero(self._following >= 0)
        noise = self.data.controls - self.logged.law(self.data.states).clip(-1, 1)

        def persists(errors: Singles, sizes: np.ndarray) -> bool:
            now, after = errors[:, rows], errors[:, self._following[rows]]
            floor = np.square(tuned.CURVED * sizes) * len(rows)
            return bool(
                ((now * after).sum(1) > tuned.PERSISTENT * (now * now).sum(1) + floor).any()
            )

        changes = (self.data.next_states - self.data.states).std(axis=1)
        return persists(noise, self.data.controls.std(axis=1)) and persists(
            self.fitted.disturbances, changes
        )

    @property
    def shortfall(self) -> float:
        """Of the usual reward, from the best that is possible as far as the log shows."""
        rewards = self.data.rewards
        return float(max(float(rewards.max()), 0) - rewards.mean()) or float(np.abs(rewards).mean())

    def least_gain(self, value: float) -> float:
        """That is worth a change from a policy of this value."""
        horizon = (self.gamma ** np.arange(self.steps)).sum()
        return tuned.LEAST_GAIN * float(min(self.shortfall * horizon, abs(value)))

    def scenarios(self, count: int) -> Scenarios:
        """Their starts are spread evenly over the log's rewards, and so are every nth of them."""
        data, rng = self.data, self._rng
        places = (np.arange(count) + rng.random(count)) * len(data.rewards) / count
        rows = np.empty((self.steps, count), np.int64)
        rows[0] = np.argsort(data.rewards, kind="stable")[places.astype(int)]
        is_recorded = np.ones(rows.shape, np.bool_)
        for step in range(1, self.steps):
            following = self._following[rows[step - 1]]
            is_recorded[step] = is_recorded[step - 1] & (following >= 0)
            rows[step] = np.where(following >= 0, following, rng.choice(len(data.rewards), count))
        return Scenarios(rows, is_recorded)

    def player(self, actor: Network) -> Player:
        def play(model: Explanation, scenarios: Scenarios) -> Rollout:
            rows, world = (
                scenarios.rows,
                model.world._replace(noise=np.ones_like(model.world.noise)),
            )
            draws = model.disturbances[:, rows].transpose(1, 0, 2)
            rollout = imagine(world, actor, self.data.states[:, rows[0]], len(rows), draws=draws)
            rollout.rewards[:] += model.met_errors(rows, rollout.goes_on)
            return rollout

        return play

    def outcome(self, rollout: Rollout) -> Outcome:
        reached = np.vstack([np.ones(rollout.goes_on.shape[1]), self.gamma * rollout.goes_on[:-1]])
        weights = np.cumprod(reached, axis=0).ravel()
        weights /= weights.sum()
        states, controls, after = (
            np.hstack(list(each))
            for each in (rollout.states[:-1], rollout.controls, rollout.states[1:])
        )
        world, usual = self.fitted.world, self.logged.law(states)
        if world.is_discrete:  # as far as the rarest actions of a log with a little noise
            squares = 1 / np.maximum((usual * controls).sum(axis=0), 1e-9)[None]
            squares = np.where(squares > 50, tuned.UNSEEN**2, squares)
        else:
            squares = np.square((controls - usual.clip(-1, 1)) / self.logged.noise[:, None])
        is_stopped = ((world.low >= after.T) | (world.high <= after.T)) & (world.low < world.high)
        straying = (is_stopped.any(axis=1) * rollout.goes_on.ravel()) @ weights
        departure = np.sqrt((squares @ weights).max())
        return Outcome(discounted(rollout, self.gamma), float(departure), float(straying))

    def model_error(self, play: Player, scenarios: Scenarios, returns: Floats) -> float:
        """The standard error of the mean of these `returns`, from the fit's own uncertainty."""
        changes, stride = [], max(len(returns) // tuned.STARTS_PER_DRAW, 1)
        for index, model in enumerate(self._draws):
            part = slice(index % stride, None, stride)
            found = discounted(play(model, scenarios.some(part)), self.gamma)
            changes.append((found - returns[part]).mean())
        return float(np.sqrt(np.square(changes).mean()))

    def disturbance_error(self, scenarios: Scenarios) -> float:
        """The standard error of a value, since the log holds only so many disturbances."""
        play, shuffled = self.player(self.logged.law), np.roll(scenarios.rows, 1, axis=1)
        shuffled[0] = scenarios.rows[0]
        both = scenarios, scenarios._replace(rows=shuffled)
        differences = np.subtract(*(discounted(play(self.fitted, x), self.gamma) for x in both))
        return float(np.sqrt(differences.var() / 2 * self.steps / len(self.data.rewards) / 2))


def standard_error(values: Floats) -> float:
    """Of their mean. Neighbours are compared, since the starts are in order of their rewards."""
    return float(np.sqrt(np.square(np.diff(values)).mean() / 2 / len(values)))
