"""One agent on one seed, as a worker runs it. Our agents and the peers face the same tests."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym

from slstd_agents.harness.assignments import Call, parse_value
from slstd_agents.harness.catalogue import agent_class, build_agent, is_agent_class, match
from slstd_agents.harness.peers import PEERS, Peer
from slstd_agents.harness.tasks import Task
from slstd_agents.rollout.evaluation import evaluate, evaluation_seed

Factory = Callable[..., Any]  # (observation_space, action_space, seed=) to an agent


@dataclass(frozen=True)
class Entrant:
    """One of a study's agents."""

    label: str
    name: str  # as the study's record has it
    settings: Mapping[str, Any]
    factory: Factory | None  # None for a peer

    @classmethod
    def of(cls, label: str | None, source: str | Factory, shared: Mapping[str, Any]) -> "Entrant":
        """`source` may carry settings of its own, as in "slstd-q(prior=10)"."""
        if not isinstance(source, str):
            label = label or getattr(source, "__name__", "agent")
            if not is_agent_class(source):
                return cls(label, "a function", {}, source)
            return cls(label, "a function", shared, partial(build_agent, source, settings=shared))
        name, bracket, rest = source.strip().partition("(")
        name, call = name.strip(), parse_value(f"agent({rest if bracket else ')'}")
        if not isinstance(call, Call) or call.arguments:
            raise ValueError(f"expected a name or name(KEY=VALUE, ...); got {source!r}")
        if peer := match(name, PEERS):
            if call.keywords:
                raise ValueError(f"{peer} takes no settings here: it runs with RL Zoo's")
            return cls(label or peer, peer, {}, None)
        kind, settings = agent_class(name, others=PEERS), {**shared, **call.keywords}
        name = name if ":" in name else kind.kind
        factory = partial(build_agent, kind, settings=settings)
        return cls(label or f"{name}{bracket}{rest}", name, settings, factory)

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{k}={v!r}" for k, v in sorted(self.settings.items()))])


@dataclass(frozen=True)
class Trial:
    task: Task
    entrant: Entrant
    seed: int
    steps: int
    eval_every: int
    eval_episodes: int

    def run(self) -> dict[str, Any]:
        """The greedy policy's mean return at each check, and the CPU time spent on learning."""
        with self.task.make() as eval_env:
            if self.entrant.factory is None:
                with closing(Peer(self.entrant.name, self.task.make, seed=self.seed)) as peer:
                    import torch

                    torch.set_num_threads(1)
                    checks = _Checks(self, eval_env)
                    peer.train(self.steps, every=1, check=lambda taken: checks.reach(taken, peer))
            else:
                with self.task.make() as env:
                    spaces = env.observation_space, env.action_space
                    agent = self.entrant.factory(*spaces, seed=self.seed)
                    checks = _Checks(self, eval_env)
                    agent.learn(
                        env, self.steps, callback=lambda _: checks.reach(agent.steps, agent)
                    )
        return {"agent": self.entrant.label, "seed": self.seed, "curve": checks.curve}


class _Checks:
    """Tests a learner as it reaches each due step, and times it between the tests."""

    def __init__(self, trial: Trial, env: gym.Env) -> None:
        self._trial, self._env = trial, env
        self._due = [trial.steps, *reversed(range(trial.eval_every, trial.steps, trial.eval_every))]
        self._cpu_seconds, self._started = 0.0, time.process_time()
        self.curve: list[tuple[int, float, float]] = []  # steps, mean return, CPU seconds

    def reach(self, steps: int, learner: Any) -> None:
        if not self._due or steps < self._due[-1]:
            return
        # Taking the policy is timed, since an agent may put off work until then.
        policy = learner.greedy_policy() if hasattr(learner, "greedy_policy") else learner
        self._cpu_seconds += time.process_time() - self._started
        seed = evaluation_seed(self._trial.seed)
        mean = evaluate(policy, self._env, episodes=self._trial.eval_episodes, seed=seed).mean
        while self._due and steps >= self._due[-1]:  # a peer steps several envs at once
            self.curve.append((self._due.pop(), mean, round(self._cpu_seconds, 4)))
        self._started = time.process_time()
