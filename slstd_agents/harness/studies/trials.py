"""One agent on one seed, as a worker runs it. Our agents and the peers face the same tests."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

lazy import torch

from slstd_agents.agents import Agent
from slstd_agents.harness.assignments import Call, parse_value
from slstd_agents.harness.catalogue import agent_class, build_agent
from slstd_agents.harness.peers import PEERS, Peer
from slstd_agents.harness.tasks import Task
from slstd_agents.rollout.evaluation import evaluate, evaluation_seed

Factory = Callable[..., Any]  # (observation_space, action_space, seed=) to an agent


class Entrant(NamedTuple):
    """One of a study's agents."""

    record: str  # its name and settings, as study.json has them
    factory: Factory | None  # None for a peer, whose record is its name

    @classmethod
    def of(cls, source: str | Factory, settings: Mapping[str, Any]) -> Entrant:
        """A name may carry settings of its own, as in "slstd-q(prior=10)"."""
        if isinstance(source, str):
            name, bracket, rest = source.strip().partition("(")
            name, call = name.strip(), parse_value(f"agent({rest if bracket else ')'}")
            if not isinstance(call, Call) or call.arguments:
                raise ValueError(f"expected a name or name(KEY=VALUE, ...); got {source!r}")
            if name.lower() in PEERS:
                if call.keywords:
                    raise ValueError(f"{name} takes no settings here: it runs with RL Zoo's")
                return cls(name.lower(), None)
            kind, settings = agent_class(name), {**settings, **call.keywords}
        elif isinstance(source, type) and issubclass(source, Agent):
            kind, name = source, "a function"
        else:
            return cls("a function", source)
        record = " ".join([name, *(f"{key}={settings[key]!r}" for key in sorted(settings))])
        return cls(record, partial(build_agent, kind, settings=settings))


def run_trial(
    task: Task, entrant: Entrant, seed: int, steps: int, eval_every: int, eval_episodes: int
) -> list[tuple[int, float, float]]:
    """At each test: the steps, the greedy policy's mean return, and the CPU time of learning."""
    due = [steps, *reversed(range(eval_every, steps, eval_every))]
    curve: list[tuple[int, float, float]] = []
    started: float  # the CPU clock's reading at the start, plus the time that tests have taken

    def test_if_due(taken: int) -> None:
        nonlocal started
        if due and taken >= due[-1]:
            # Taking the policy is timed, since an agent may put off work until then.
            policy = learner if isinstance(learner, Peer) else learner.greedy_policy()
            seconds = time.process_time() - started
            test = evaluate(policy, eval_env, episodes=eval_episodes, seed=evaluation_seed(seed))
            while due and taken >= due[-1]:  # a peer steps several envs at once
                curve.append((due.pop(), test.mean, round(seconds, 4)))
            started = time.process_time() - seconds

    with task.make() as eval_env:
        if entrant.factory is None:
            with closing(Peer(entrant.record, task.make, seed=seed)) as learner:
                torch.set_num_threads(1)
                started = time.process_time()
                learner.train(steps, every=1, check=test_if_due)
        else:
            with task.make() as env:
                learner = entrant.factory(env.observation_space, env.action_space, seed=seed)
                started = time.process_time()
                learner.learn(env, steps, callback=lambda agent: test_if_due(agent.steps))
    return curve
