"""One fit of the planner: from transitions to a model, values and the policy to use."""

from typing import NamedTuple

import numpy as np
import scipy.spatial

from slstd_agents.arrays import Floats
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.fitting import fit_regression
from slstd_agents.learners.planning.iteration import iterate
from slstd_agents.learners.planning.network import Network, Singles, new_law, new_network
from slstd_agents.learners.planning.regulator import regulators
from slstd_agents.learners.planning.world import Experience, World, fit_world, imagine, new_world
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested


class Solved(NamedTuple):
    world: World
    actor: Network
    critic: Network
    law: Network
    errors: Floats  # held out, of each change of state and then of the reward
    uses_law: bool = True  # in place of the search
    # Until the state is seen to matter, the actor and critic seek new states, for this reward.
    novelty: Network | None = None

    def snapshot(self) -> Snapshot:
        arrays = {"errors": self.errors, "uses_law": self.uses_law}
        for name in ("world", "actor", "critic", "law", "novelty"):
            if (part := getattr(self, name)) is not None:
                arrays |= nested(name, part.snapshot())
        return arrays

    def restored(self, saved: SavedArrays) -> "Solved":
        names = ("world", "actor", "critic", "law")
        world, *networks = (getattr(self, name).restored(saved.within(name)) for name in names)
        explores = "novelty.center" in saved
        novelty = world.reward.restored(saved.within("novelty")) if explores else None
        errors = saved.take("errors", np.float64, self.errors.shape).copy()
        return Solved(world, *networks, errors, saved.flag("uses_law"), novelty)  # type: ignore[call-arg]

    @property
    def searched_world(self) -> World:
        return (
            self.world
            if self.novelty is None
            else self.world._replace(
                reward=self.novelty, unknown_reward=float(self.novelty.high[0])
            )
        )


def unsolved(states: int, controls: int, is_discrete: bool, rng: np.random.Generator) -> Solved:
    return Solved(
        world=new_world(states, controls, is_discrete, rng),
        actor=new_network(states, controls, tuned.WIDTH, rng),
        critic=new_network(states, 1, tuned.WIDTH, rng, products=tuned.REWARD_PRODUCTS),
        law=new_law(np.zeros((controls, states)), np.zeros(controls)),
        errors=np.zeros(states + 1),
    )


def solve(
    last: Solved, data: Experience, new_rows: int, gamma: float, rng: np.random.Generator
) -> Solved:
    steps = min(tuned.MODEL_STEPS + new_rows, tuned.MOST_MODEL_STEPS)
    iterations = min(tuned.ITERATIONS + new_rows // tuned.ROWS_PER_ITERATION, tuned.MOST_ITERATIONS)
    world, errors = fit_world(last.world, data, steps, gamma, rng)
    actor, critic, novelty = last.actor, last.critic, None
    if not _state_matters(data):
        novelty = _fit_novelty(last.novelty or world.reward, data, steps, rng)
    if (novelty is None) != (last.novelty is None):
        critic = critic._replace(readout=0 * critic.readout, readout_bias=0 * critic.readout_bias)
        iterations = tuned.MOST_ITERATIONS if novelty is None else iterations

    trials = _Trials(world, data, gamma, rng)
    laws = [last.law, *regulators(data, gamma, is_discrete=world.is_discrete)]
    law, by_law = max(((law, trials.run(law)) for law in reversed(laws)), key=lambda p: p[1].value)
    if novelty is None and by_law.settles and by_law.value > trials.run(actor).value:
        actor = _imitating(actor, law, data.states, world.is_discrete, rng)
    solved = Solved(world, actor, critic, law, errors, True, novelty)

    starts = _starts(data, rng)
    latest, by_actor = actor, trials.run(actor)
    for done in range(1, iterations + 1):
        latest, critic = iterate(solved.searched_world, latest, critic, starts, gamma, rng)
        if done % tuned.PROOF == 0 or done == iterations:
            trial = trials.run(latest)
            if novelty is not None or trial.value >= by_actor.value or not tuned.KEEP:
                actor, by_actor = latest, trial
    is_as_good = by_law.shortfall <= (1 + tuned.LAW_TOLERANCE) * by_actor.shortfall + trials.slack
    uses_law = novelty is not None or (by_law.settles and is_as_good)
    return solved._replace(actor=actor, critic=critic, uses_law=bool(uses_law))


def _starts(data: Experience, rng: np.random.Generator) -> Singles:
    """Logged states, with more of the recent ones and of those at which episodes begin."""
    count = len(data.rewards)
    recent = rng.integers(count - count // 4 - 1, count, count // 2)
    first = rng.choice(np.flatnonzero(data.is_first), count // 16)
    return data.states[:, np.r_[:count, recent, first]]


def _state_matters(data: Experience) -> bool:
    """Whether any episode has ended, or any reward is more than a cost of the controls."""
    controls, rewards = data.controls.astype(np.float64), data.rewards
    features = np.vstack([controls, np.abs(controls), controls**2, np.ones(len(rewards))]).T
    rest = rewards - features @ np.linalg.lstsq(features, rewards)[0]
    return bool(data.terminated.any() or np.abs(rest).max() > 1e-4 * np.abs(rewards).max())


def _fit_novelty(last: Network, data: Experience, steps: int, rng: np.random.Generator) -> Network:
    """A reward that grows with the distance to a state's nearest neighbours."""
    some = rng.permutation(len(data.rewards))[:3000]
    states = data.states[:, some]
    points = states.T / (np.ptp(states, axis=1) + 1e-30)
    distances = scipy.spatial.KDTree(points).query(points, [min(len(some), 2 + len(some) // 30)])[0]
    rewards = (distances.T / (distances.mean() + 1e-30)).astype(np.float32)
    inputs = np.vstack([states, rng.permutation(data.controls[:, some], axis=1)])
    wide = np.array([[0], [2 * rewards.max()]], np.float32)
    return fit_regression(last, inputs, rewards, steps, rng, tuned.REWARD)[0]._replace(
        low=wide[0], high=wide[1]
    )


def _imitating(
    actor: Network, law: Network, states: Singles, is_discrete: bool, rng: np.random.Generator
) -> Network:
    states = states[:, rng.permutation(states.shape[1])[: tuned.IMPROVED_STATES]]
    outputs = law(states)
    if is_discrete:
        outputs = (outputs - outputs.mean(axis=0)) / (outputs.std() + 1e-30)
    return fit_regression(actor, states, outputs, 0, rng, tuned.DYNAMICS)[0]


class _Trial(NamedTuple):
    value: float
    shortfall: float  # from the best conceivable return
    settles: bool


class _Trials:
    """Imagined episodes from the same starts, under the same noise."""

    def __init__(
        self, world: World, data: Experience, gamma: float, rng: np.random.Generator
    ) -> None:
        half = tuned.TRIAL_STARTS // 2
        count = len(data.rewards)
        first = rng.choice(np.flatnonzero(data.is_first), half)
        self._starts = data.states[:, np.r_[first, rng.integers(count // 2, count, half)]]
        self._world, self._seed = world, rng.integers(2**62)
        self._discounts = gamma ** np.arange(tuned.TRIAL_STEPS)[:, None]
        running = data.rewards[~data.terminated]
        self._top = float(running.max()) if len(running) else 0.0
        self._usual = self._top - float(running.mean()) if len(running) else 0.0
        self.slack = 1e-4 * float(np.abs(data.rewards).mean() * self._discounts.sum())

    def run(self, actor: Network) -> _Trial:
        rng = np.random.default_rng(self._seed)
        rollout = imagine(self._world, actor, self._starts, tuned.TRIAL_STEPS, rng=rng)
        alive = np.cumprod(rollout.goes_on, axis=0)
        reached = np.vstack([np.ones(alive.shape[1]), alive[:-1]])
        value = float((self._discounts * reached * rollout.rewards).sum(axis=0).mean())
        late = self._top - rollout.rewards[-tuned.TRIAL_STEPS // 4 :].mean(axis=0)
        has_settled = (late <= tuned.SETTLED * self._usual + 1e-3 * abs(self._top)) & (
            alive[-1] > 0.5
        )
        settles = has_settled[: tuned.TRIAL_STARTS // 2].mean() >= 0.9
        shortfall = max(self._top * self._discounts.sum() - value, 0.0)
        return _Trial(value, shortfall, bool(settles))
