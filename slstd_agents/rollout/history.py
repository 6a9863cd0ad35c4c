"""What `learn` has seen."""

from dataclasses import dataclass, field
from typing import Any

from slstd_agents.rollout.evaluation import Evaluation


@dataclass(repr=False)
class History:
    """What `learn` has seen. It grows over calls, and is not saved with the agent.

    Attributes:
        steps, returns, lengths: For each finished training episode, `agent.steps` at its end, its
            undiscounted return while exploring, and its length.
        evaluations: The greedy policy's evaluations, by `agent.steps`.
        best_step, best_policy: The evaluation with the highest mean return; of equals, the last.
    """

    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    evaluations: dict[int, Evaluation] = field(default_factory=dict)
    best_step: int | None = None
    best_policy: Any = None

    def add_episode(self, step: int, episode_return: float, length: int) -> None:
        self.steps.append(step)
        self.returns.append(episode_return)
        self.lengths.append(length)

    def add_evaluation(self, step: int, evaluation: Evaluation, policy: Any) -> None:
        self.evaluations[step] = evaluation
        if self.best_step is None or evaluation.mean >= self.evaluations[self.best_step].mean:
            self.best_step, self.best_policy = step, policy

    def __repr__(self) -> str:
        text = f"{len(self.returns):,} episodes"
        if self.returns:
            text += f", last return {self.returns[-1]:.4g}"
        if self.best_step is not None:
            best = self.evaluations[self.best_step].mean
            text += f", best evaluation {best:.4g} at step {self.best_step:,}"
        return f"History({text})"
