"""One fit of the planner: from transitions to a model, values and the policy to use."""

from typing import NamedTuple

import numpy as np
import scipy.spatial

from slstd_agents.arrays import Floats
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.fitting import fit_regression, restandardized
from slstd_agents.learners.planning.gradients import with_head
from slstd_agents.learners.planning.iteration import iterate
from slstd_agents.learners.planning.network import Network, Singles, new_law, new_network
from slstd_agents.learners.planning.regulator import regulators
from slstd_agents.learners.planning.trials import Trials
from slstd_agents.learners.planning.world import Experience, World, fit_world, new_world
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested

# What chooses the greedy action.
POLICIES = ("law", "actor", "search")
LAW, ACTOR, SEARCH = range(len(POLICIES))


class Solved(NamedTuple):
    world: World
    actor: Network
    critic: Network
    law: Network
    errors: Floats  # held out and relative, of each change of state and then of the reward
    policy: int = LAW
    margin: float = 0.0  # by which the search must beat the actor, since values are rough
    # Until the state is seen to matter, the actor and critic seek new states, for this reward.
    novelty: Network | None = None

    def snapshot(self) -> Snapshot:
        arrays = {"errors": self.errors, "policy": self.policy, "margin": self.margin}
        for name in ("world", "actor", "critic", "law", "novelty"):
            if (part := getattr(self, name)) is not None:
                arrays |= nested(name, part.snapshot())
        return arrays

    def restored(self, saved: SavedArrays) -> Solved:
        names = ("world", "actor", "critic", "law")
        parts = {name: getattr(self, name).restored(saved.within(name)) for name in names}
        explores = "novelty.center" in saved
        return Solved(
            **parts,
            errors=saved.take("errors", np.float64, self.errors.shape).copy(),
            policy=saved.count("policy", SEARCH),
            margin=saved.number("margin", 0),
            novelty=self.world.reward.restored(saved.within("novelty")) if explores else None,
        )

    @property
    def searched_world(self) -> World:
        return self.world._replace(reward=self.novelty or self.world.reward)


def unsolved(states: int, controls: int, is_discrete: bool, rng: np.random.Generator) -> Solved:
    return Solved(
        world=new_world(states, controls, is_discrete, rng),
        actor=new_network(states, controls, tuned.WIDTH, rng),
        critic=new_network(states, 1, tuned.WIDTH, rng, products=tuned.REWARD_PRODUCTS),
        law=new_law(np.zeros((controls, states)), np.zeros(controls)),
        errors=np.ones(states + 1),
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

    trials = Trials(world, data, gamma, rng)
    laws = [*regulators(data, gamma, is_discrete=world.is_discrete), last.law]
    law, by_law = max(((law, trials.run(law)) for law in laws), key=lambda pair: pair[1].value)
    solved, by_actor = Solved(world, actor, critic, law, errors, novelty=novelty), trials.run(actor)
    if novelty is None and by_law.settles and by_law.value > by_actor.value:
        actor, by_actor = imitating(actor, law, data.states, world.is_discrete), by_law

    starts = _starts(data, rng)
    trained, critic = iterate(
        solved.searched_world, actor, critic, starts, iterations=iterations, gamma=gamma, rng=rng
    )
    by_trained = trials.run(trained)
    if (
        novelty is not None
        or not by_actor.settles
        or trials.is_near(by_trained, by_actor, tuned.SETBACK)
    ):
        actor, by_actor = trained, by_trained
    is_proven = by_actor.settles and data.is_first.sum() >= tuned.STARTS_TO_TRUST
    policy = ACTOR if is_proven else SEARCH
    if novelty is not None or (
        by_law.settles and trials.is_near(by_law, by_actor, tuned.LAW_TOLERANCE)
    ):
        policy = LAW
    margin = tuned.SEARCH_MARGIN * float(critic(starts[:, : tuned.READOUT_ROWS]).std())
    return solved._replace(actor=actor, critic=critic, policy=policy, margin=margin)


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
    novelty = fit_regression(last, inputs, rewards, steps, rng, tuned.REWARD)[0]
    return novelty._replace(low=wide[0], high=wide[1])


def imitating(actor: Network, law: Network, states: Singles, is_discrete: bool) -> Network:
    actor = restandardized(actor, states)
    gains, head = law.readout * law.gain, np.zeros_like(actor.training_head)
    head[:, : len(states)] = gains / np.where(actor.gain, actor.gain, np.inf)
    head[:, -1] = law.readout_bias + gains @ actor.center
    return with_head(actor, head * (3 / (law(states).std() + 1e-30) if is_discrete else 1))
