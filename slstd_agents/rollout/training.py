"""The training loop behind `Agent.learn`."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import gymnasium as gym
import numpy as np

from slstd_agents.rollout import apart_from_training, runner_for, training_in
from slstd_agents.rollout.evaluation import evaluate, evaluation_seed
from slstd_agents.rollout.trainer import Trainable, Trainer, require_same_task
from slstd_agents.settings import checked
lazy from slstd_agents.rollout.progress import progress_bar

_SECONDS_BETWEEN_DRAWS = 0.1


class TrainingLoop(Trainable):
    """Gives an agent `learn`."""

    def learn(
        self,
        env: Any,
        steps: int,
        *,
        progress: bool = False,
        callback: Callable[[Any], Any] | None = None,
        eval_every: int | None = None,
        eval_env: Any = None,
        eval_episodes: int = 10,
        seed: int | None = None,
    ) -> Self:
        """Reset `env`, then act and learn for `steps` transitions. `history` keeps the returns.

        Args:
            env: An Env, its id, a Gymnasium vector env or an SB3 VecEnv.
            progress: Show a bar with the latest return.
            callback: Called with the agent after each `env.step`. Returning False stops the run.
            eval_every: Evaluate the greedy policy at each multiple of this many steps and at the
                end, for `eval_episodes` episodes. `history.best_policy` is the best one.
            eval_env: Where to evaluate. The default is a copy of `env`.
            seed: For the first reset. The default follows from the agent's seed and its steps.
        """
        stop = self.steps + checked("steps", steps, int)
        seed = None if seed is None else checked("seed", seed, int)
        if callback is not None and not callable(callback):
            raise TypeError(
                f"callback must be a function of the agent; got {callback!r}. "
                "Stable-Baselines3's callbacks work with the classes in slstd_agents.sb3."
            )
        if eval_every is None and eval_env is not None:
            raise ValueError("eval_env needs eval_every: the number of steps between evaluations")

        with ExitStack() as stack:
            env, eval_env = (
                stack.enter_context(gym.make(each)) if isinstance(each, str) else each
                for each in (env, eval_env)
            )
            trainer = Trainer(self, runner_for(env))
            stack.enter_context(training_in(env))
            evaluator = None
            if eval_every is not None:
                eval_env = apart_from_training(env if eval_env is None else eval_env)
                evaluator = _Evaluator(self, eval_env, eval_every, eval_episodes)
            draw = stack.enter_context(_progress_bar(self, stop)) if progress else None
            stack.enter_context(trainer)
            trainer.runner.reset(trainer.next_seed() if seed is None else seed)
            trainer.begin()
            while self.steps < stop:
                trainer.advance(stop)
                if evaluator is not None and self.steps >= evaluator.due:
                    evaluator.run()
                if draw is not None:
                    draw()
                if callback is not None and _says_stop(callback(self)):
                    break
            if evaluator is not None and self.steps not in self.history.evaluations:
                evaluator.run()
        return self


def _says_stop(answer: Any) -> bool:
    """False stops, NumPy's too. None, from a callback that only watches, does not."""
    return answer is False or answer is np.False_


class _Evaluator:
    def __init__(self, agent: Trainable, env: Any, every: int, episodes: int) -> None:
        require_same_task(agent, runner_for(env), "eval_env")
        self._agent, self._env = agent, env
        self._every = checked("eval_every", every, int, 1)
        self._episodes = checked("eval_episodes", episodes, int, 1)
        self._schedule()

    def _schedule(self) -> None:
        self.due = (self._agent.steps // self._every + 1) * self._every

    def run(self) -> None:
        agent = self._agent
        policy, seed = agent.greedy_policy(), evaluation_seed(agent.seed)
        evaluation = evaluate(policy, self._env, episodes=self._episodes, seed=seed)
        agent.history.add_evaluation(agent.steps, evaluation, policy)
        self._schedule()


@contextmanager
def _progress_bar(agent: Trainable, stop: int) -> Iterator[Callable[[], None]]:
    history, next_draw = agent.history, 0.0

    def draw(at_once: bool = False) -> None:
        nonlocal next_draw
        if at_once or time.monotonic() >= next_draw:
            next_draw = time.monotonic() + _SECONDS_BETWEEN_DRAWS
            note = f"return {history.returns[-1]:.4g}" if history.returns else ""
            if history.evaluations:
                note += f", greedy {next(reversed(history.evaluations.values())).mean:.4g}"
            update(agent.steps, note)

    with progress_bar(agent.kind, stop, done=agent.steps) as update:
        try:
            yield draw
        finally:
            draw(at_once=True)
