"""Leaving a logged controller only as far as its log supports."""

from collections.abc import Iterator

import numpy as np

from slstd_agents.defaults import logs as tuned
from slstd_agents.learners.planning.logged_task import LoggedTask, standard_error
from slstd_agents.learners.planning.network import Network
from slstd_agents.learners.planning.regulator import regulators
from slstd_agents.learners.planning.solving import ACTOR, LAW, Solved, imitating, solve
from slstd_agents.learners.planning.trials import discounted


def improve(
    last: Solved,
    task: LoggedTask,
    incumbent: Network,
    rounds: int,
    rng: np.random.Generator,
) -> tuple[Solved, bool]:
    """The `incumbent`, or a policy that is surely better, and whether it is such a one."""
    solved = last._replace(novelty=None)
    shows_effects = task.logged.is_noisy and not task.lacks_memory
    candidates = list(_laws(task, rng)) if shows_effects else []
    if shows_effects and not task.is_linear:
        start = incumbent
        if not len(start.first):
            start = imitating(last.actor, start, task.data.states, False)
        solved = solved._replace(actor=start)
        for _ in range(rounds):
            solved = solve(solved, task.data, len(task.data.rewards), task.gamma, rng)
        candidates.append(solved.actor)
    best = _surely_better(task, incumbent, candidates)
    policy = incumbent if best is None else best
    solved = solved._replace(world=task.fitted.world, errors=task.errors, novelty=None)
    if len(policy.first):
        return solved._replace(actor=policy, policy=ACTOR), best is not None
    return solved._replace(law=policy, policy=LAW), best is not None


def _laws(task: LoggedTask, rng: np.random.Generator) -> Iterator[Network]:
    """Regulators of the model that pay less and less for leaving the logged law."""
    data, world = task.data, task.fitted.world
    rows = rng.integers(len(data.rewards), size=2_000)
    states, spread = data.states[:, rows], data.controls.std(axis=1, keepdims=True) + 1e-30
    usual = task.logged.law(states).clip(-1, 1)
    moves = np.maximum(
        task.logged.noise[:, None], tuned.GENTLE_NOISE * spread
    ) * rng.standard_normal(usual.shape)
    inputs = np.vstack([states, usual + moves]).astype(np.float32)
    rewards, distances = world.reward(inputs)[0], np.square(moves / spread).sum(axis=0)
    imagined = data._replace(
        states=states,
        controls=inputs[len(states) :],
        next_states=states + world.change(inputs),
        terminated=data.terminated[rows],
    )
    for penalty in reversed(tuned.PENALTIES):
        penalized = imagined._replace(rewards=rewards - penalty * task.shortfall * distances)
        yield from regulators(penalized, task.gamma, is_discrete=False, sharpnesses=(0,))


def _surely_better(
    task: LoggedTask, incumbent: Network, candidates: list[Network]
) -> Network | None:
    """The earliest candidate that gains nearly the most, of those that surely gain."""
    scenarios = task.scenarios(tuned.STARTS)
    before, before_in_rival = (
        discounted(task.player(incumbent)(model, scenarios), task.gamma)
        for model in (task.fitted, task.rival)
    )
    sure_gains = np.zeros(len(candidates))
    for index, candidate in enumerate(candidates):
        play = task.player(candidate)
        outcome = task.outcome(play(task.fitted, scenarios))
        gains = outcome.returns - before
        if outcome.is_supported and gains.mean() > sure_gains.max():
            in_rival = discounted(play(task.rival, scenarios), task.gamma) - before_in_rival
            error = np.hypot(
                task.model_error(play, scenarios, outcome.returns), standard_error(gains)
            )
            sure_gains[index] = min(gains.mean(), in_rival.mean()) - tuned.SURE * error
    if not candidates or sure_gains.max() <= task.least_gain(before.mean()):
        return None
    return candidates[int(np.argmax(sure_gains >= (1 - tuned.FORGONE) * sure_gains.max()))]
