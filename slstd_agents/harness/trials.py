"""One agent on one seed, as a worker runs it. Our agents and the peers face the same tests."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from slstd_agents.harness.assignments import Call, parse_value
from slstd_agents.harness.catalogue import agent_name, build_agent
from slstd_agents.harness.peers import PEERS, Peer
from slstd_agents.harness.tasks import Task
from slstd_agents.rollout.evaluation import evaluate, evaluation_seed

Factory = Callable[..., Any]  # (observation_space, action_space, seed=) to an agent


@dataclass(frozen=True)
class Entrant:
    """One of a study's agents: a name with settings, or the user's own factory."""

    label: str
    source: str | Factory
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, label: str | None, source: str | Factory, shared: Mapping[str, Any]) -> "Entrant":
        """`source` may carry settings of its own, as in "slstd-q(prior=10)"."""
        if not isinstance(source, str):
            return cls(label or getattr(source, "__name__", "agent"), source)
        name, bracket, rest = source.strip().partition("(")
        name = agent_name(name.strip(), others=PEERS)
        call = parse_value(f"agent({rest}") if bracket else Call(name, (), {})
        if not isinstance(call, Call) or call.arguments:
            raise ValueError(f"expected a name or name(KEY=VALUE, ...); got {source!r}")
        if name in PEERS and call.keywords:
            raise ValueError(f"{name} takes no settings here: it runs with RL Zoo's")
        settings = {} if name in PEERS else {**shared, **call.keywords}
        return cls(label or f"{name}{bracket}{rest}", name, settings)

    @property
    def is_peer(self) -> bool:
        return self.source in PEERS

    def build(self, env: gym.Env, seed: int) -> Any:
        spaces = env.observation_space, env.action_space
        if isinstance(self.source, str):
            return build_agent(self.source, *spaces, self.settings, seed)
        return self.source(*spaces, seed=seed)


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
            checks = _Checks(self, eval_env)
            if self.entrant.is_peer:
                self._train_peer(checks)
            else:
                self._train_ours(checks)
        return {"agent": self.entrant.label, "seed": self.seed, "curve": checks.curve}

    def _train_ours(self, checks: "_Checks") -> None:
        with self.task.make() as env:
            agent = self.entrant.build(env, self.seed)
            checks.start_clock()
            agent.learn(env, self.steps, callback=lambda _: checks.reach(agent.steps, agent))

    def _train_peer(self, checks: "_Checks") -> None:
        with closing(Peer(str(self.entrant.source), self.task.make, seed=self.seed)) as peer:
            import torch

            torch.set_num_threads(1)
            checks.start_clock()
            peer.train(self.steps, every=1, check=lambda taken: checks.reach(taken, peer))


class _Checks:
    def __init__(self, trial: Trial, env: gym.Env) -> None:
        self._trial, self._env = trial, env
        self._due = [trial.steps, *reversed(range(trial.eval_every, trial.steps, trial.eval_every))]
        self._cpu_seconds = 0.0
        self.curve: list[tuple[int, float, float]] = []  # steps, mean return, CPU seconds

    def start_clock(self) -> None:
        self._started = time.process_time()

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
        self.start_clock()
