"""A stand-in for the env behind a log, in which an actor can practise and be judged.

On the log itself, a critic is fitted where the logged policy went and not where the actor goes.
Its errors there act as rewards, which the actor then seeks. Only the actor's own states correct
them, so those are imagined, in the planner's kind of model.
"""

from collections.abc import Callable

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.defaults import actor_critic as tuned
from slstd_agents.defaults import planner
from slstd_agents.experience.batch import Batch, blank_batch
from slstd_agents.learners.planning.units import Units, first_steps
from slstd_agents.learners.planning.world import Stepper, fit_world, new_world
from slstd_agents.spaces import ObservationCodec

type Policy = Callable[[Floats], Floats]  # rows of observations in, and rows of controls out


class LearnedTask:
    def __init__(
        self, log: Batch, codec: ObservationCodec, gamma: float, rng: np.random.Generator
    ) -> None:
        is_first = first_steps(log)
        self.logged = log.observations
        # A few starts say little of where episodes begin, so other states join them.
        others = rng.choice(self.logged, max(tuned.FEWEST_STARTS - int(is_first.sum()), 0))
        self.starts = np.vstack([self.logged[is_first], others])
        if len(log.weights) and np.ptp(log.weights):
            shares = np.cumsum(log.weights) / log.weights.sum()
            log = log.rows(np.searchsorted(shares, (np.arange(len(shares)) + 0.5) / len(shares)))
        # A terminal observation may be anything.
        after = np.where(log.terminated[:, None], log.observations, log.next_observations)
        log = log._replace(next_observations=after)
        self._units = units = Units(codec.size).extended(log)
        data = units.experience(log)
        actuators = len(data.controls)
        steps = min(planner.MODEL_STEPS + len(after), planner.MOST_MODEL_STEPS)
        world = new_world(codec.size, actuators, False, rng)
        self._world = fit_world(world, data, steps, gamma, rng)[0]
        self._range = units.states(np.array([units.lowest, units.highest])).T[:, :, None]
        self._codec, self._gamma, self._rng = codec, gamma, rng
        self.begin_at(self.starts)

    def begin_at(self, origins: Floats) -> None:
        """Drop the running episodes. From now on, `play` begins each at one of these states."""
        self._origins, self._running = origins, self._rng.choice(origins, tuned.PRACTICE_EPISODES)

    def _step(
        self, observations: Floats, controls: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats, Flags]:
        """Next observations, rewards, chances of going on, and which left the model's range."""
        units, codec = self._units, self._codec
        states = units.states(observations)
        draws = rng.standard_normal(states.shape, np.float32)
        step = Stepper(self._world, len(controls))(states, controls.T.astype(np.float32))
        # Noise alone takes no state out of the log's range, whose edge may be a real bound.
        mean, (lowest, highest) = step.states[1], self._range
        noisy = mean + self._world.noise[:, None] * draws
        noisy = noisy.clip(np.minimum(mean, lowest), np.maximum(mean, highest))
        after = np.ascontiguousarray(units.center + units.changes(noisy))
        if codec.discrete.any():
            after = np.where(codec.discrete, after.round().clip(codec.low, codec.high), after)
        low, high = self._world.low, self._world.high
        has_left = (((low >= mean.T) | (high <= mean.T)) & (low < high)).any(axis=1)
        return after, units.reward_unit * step.rewards[0].astype(float), step.goes_on[0], has_left

    def play(self, policy: Policy, noise: Floats | float, length: float) -> Batch:
        """A step with noise in each running episode. Those last `length` steps on average.

        An episode also stops where it passes the log's range.
        """
        rng, observations = self._rng, self._running
        controls, count = policy(observations), len(observations)
        controls = (controls + noise * rng.standard_normal(controls.shape)).clip(-1, 1)
        after, rewards, goes_on, has_left = self._step(observations, controls, rng)
        ended = rng.random(count) >= goes_on
        is_new = ((after < self._units.lowest) | (after > self._units.highest)).any(axis=1)
        stops = ended | is_new | (rng.random(count) < 1 / length)
        self._running = np.where(stops[:, None], rng.choice(self._origins, count), after)
        rows = blank_batch(count, self._codec.size)._replace(
            observations=observations,
            controls=controls,
            rewards=rewards,
            next_observations=after,
            terminated=ended,
        )
        return rows.rows(ended | ~has_left)

    def visited(self, policy: Policy, length: float) -> Floats:
        """The states of some episodes with a little noise."""
        found = []
        for _ in range(tuned.VALUED_POINTS // 3):
            found.append(self._running)
            self.play(policy, tuned.LEAST_PRACTICE_NOISE, length)
        return np.vstack(found)

    def valued_points(self, policy: Policy) -> tuple[Floats, Floats, Floats, Floats]:
        """Observations, controls, their returns, and weights for a regression on those."""
        rng, count = self._rng, tuned.VALUED_POINTS
        pools = self.starts, self.visited(policy, tuned.PRACTICE_LENGTHS[1]), self.logged
        points = np.vstack([rng.choice(rows, count) for rows in pools])
        controls = policy(points)
        controls[1::2] = (controls[1::2] + rng.uniform(-1, 1, controls[1::2].shape)).clip(-1, 1)
        returns = self.returns(policy, points, controls)
        # The returns from a runaway's states must not swamp those from the starts.
        usual = returns[:count:2]
        reach = np.ptp(usual) + np.abs(usual).mean() or np.inf
        excess = (returns - returns.clip(usual.min(), usual.max())) / reach
        return points, controls, returns, 1 / (1 + excess**2)

    def returns(self, policy: Policy, observations: Floats, controls: Floats) -> Floats:
        """Of these controls, and of following the policy after them. All get the same noise."""
        rng, gamma = np.random.default_rng(0), self._gamma
        worst = self._units.reward_unit * self._world.unknown_reward
        total, left = np.zeros(len(controls)), np.ones(len(controls))
        for _ in range(int(np.clip(3 / (1 - gamma + 1e-9), 4, planner.LONGEST_VALUE))):
            observations, rewards, goes_on, has_left = self._step(observations, controls, rng)
            rewards = np.where(has_left, np.minimum(rewards, worst), rewards)
            total, left = total + left * rewards, left * gamma * goes_on
            if left.max() < 1e-6:
                return total
            controls = policy(observations)
        # What is left is taken to go on as the last step went.
        return total + left * rewards / (1 - gamma * goes_on.astype(float)) if gamma < 1 else total
