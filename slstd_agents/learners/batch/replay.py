"""What learners that keep their transitions share: when to solve again, and saving."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from slstd_agents.arrays import Floats, Integers, one_blas_thread
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.estimators.least_squares import SharedRidge
from slstd_agents.experience.batch import Batch, with_fields
from slstd_agents.learners.batch.catch_up import CatchUp, RecursiveRegression
from slstd_agents.learners.batch.safe_step import LawSample, following, standard_error, with_margin
from slstd_agents.learners.batch.store import Store, sample
from slstd_agents.learners.batch.targets import return_bounds
from slstd_agents.learners.glitches import is_exposed, without_glitches
from slstd_agents.learners.learner import Learner, try_user_function
from slstd_agents.learners.support import FromLog, allowed_actions, rests_on_log
from slstd_agents.learners.unlogged import barely_tried
from slstd_agents.learners.wild_rewards import RewardCap
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.solution import Solution
from slstd_agents.models.units import ValueUnits, largest_reward
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Settings, setting

_VARIANCE_ROWS = 1000


class Solved(NamedTuple):
    solution: Solution
    iterations: int = 0
    converged: bool = False
    acting: Floats | None = None  # the θ that `choose` follows, if not the solution's
    from_log: FromLog | None = None  # if this solve changes it


class Posterior(Protocol):
    """The uncertainty of θ, for targets of unit variance."""

    def variances(self, observations: Floats) -> Floats:
        """Of the values: rows × actions."""

    def covariance(self) -> Floats: ...


class RidgePosterior(NamedTuple):
    ridge: SharedRidge
    function: ValueFunction
    weigh: Callable[[Floats], Floats] | None = None  # the weights of new rows, if not all 1

    def variances(self, observations: Floats) -> Floats:
        return self.ridge.variances(self.function.features(observations))

    def covariance(self) -> Floats:
        return self.ridge.covariance()

    def absorb(
        self, observations: Floats, actions: Integers, errors: Floats, change: Floats
    ) -> None:
        weights = change.reshape(self.function.actions, -1)
        features = self.function.features(observations)
        if self.weigh is not None:
            roots = np.sqrt(self.weigh(observations))
            features, errors = features * roots[:, None], errors * roots
        self.ridge.absorb(weights, features, actions, errors)


class ReplaySettings(Settings):
    capacity: int = setting(100_000, "transitions kept", 100, 10_000_000)
    warmup: int = setting(1, "random steps before the first solve", 1, 10**9)
    iterations: int = setting(100, "most iterations in `fit`", 1, 10**6)
    ridge: float = setting(1e-12, "weight of the prior", 1e-12, 1e12)
    shared_prior: float = setting(0.0, "prior variance that actions share, over their own", 0, 1e6)
    action_gap: float = setting(0.0, "share of an action's regret that targets give up", 0, 0.95)
    solve_between_episodes: bool = setting(False, "a solve that is due waits for an episode's end")


class ReplayLearner(Learner):
    caps_rewards = True
    online_iterations: int  # the most in a solve that is soon replaced

    def __init__(
        self, function: ValueFunction, settings: ReplaySettings, *, gamma: float, seed: int
    ) -> None:
        self.settings, self.gamma, self.seed = settings, gamma, seed
        self.store = Store(function.observations, function.actions, settings.capacity)
        self.action_gap: float = settings.action_gap
        self.steps = self.refits = 0
        self._due = settings.warmup
        self._solved_at = 0  # the step
        self._preview: tuple[int, Solution] | None = None
        self._posterior: tuple[int, Posterior, float] | None = None
        self._adopt(Solved(Solution(function, function.initial_theta.copy())))

    @abstractmethod
    def solve(self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator) -> Solved:
        """A solution for `rows`, changing nothing. An `online` one is soon replaced."""

    @abstractmethod
    def posterior(self, solution: Solution, rows: Batch) -> Posterior: ...

    @abstractmethod
    def recursive_regression(self, solution: Solution, rows: Batch) -> RecursiveRegression:
        """The regression on `rows`, ready to take more."""

    def iteration_limit(self, online: bool) -> int:
        limit = self.settings.iterations
        return min(limit, self.online_iterations) if online else limit

    def learn(self, batch: Batch) -> None:
        try_user_function(self._solved.solution.function, self._solved.solution.theta, batch)
        while len(batch.rewards):
            # Solving comes first, so that a solve that fails or is interrupted changes nothing.
            waits = self.settings.solve_between_episodes
            if self.steps >= self._due and (not waits or batch.terminated[0] or batch.truncated[0]):
                self._finish(self._solve(self.store.rows, online=True))
            count = min(self._due - self.steps, len(batch.rewards)) if not waits else 1
            self.steps += count
            if count == len(batch.rewards):
                return self.store.add(batch)
            self.store.add(batch.rows(slice(count)))
            batch = batch.rows(slice(count, None))

    def fit(self, batch: Batch) -> None:
        rows, actions = self.store.with_log(batch), self._solved.solution.function.actions
        stray = barely_tried(np.bincount(self.store.rows.actions, minlength=actions), batch)
        if stray.any():
            weights = with_fields(rows, actions, ["weights"]).weights
            rows = rows._replace(weights=weights * ~stray[rows.actions])
        is_led = self._is_careful or not len(self.store)
        own_steps = 0 if is_led else int(np.count_nonzero(~self.store.rows.logged))
        may_be_lawful = actions > 1 and rests_on_log(own_steps, batch)
        solved = self._solve(rows, online=False, may_be_lawful=may_be_lawful)
        self.store.replace(rows, np.random.default_rng([self.seed, self.steps]))
        self.steps += len(batch.rewards)
        self._finish(solved._replace(from_log=solved.from_log or FromLog()))

    @property
    def _is_careful(self) -> bool:
        """Whether the present solution is a safe step from a controller's law."""
        return self.from_log is not None and self._solved_at < self.from_log.careful_until

    def safe_step(self, rows: Batch, online: bool, rng: np.random.Generator) -> Solved | None:
        """From the present policy if `online`, or else from the rows' law, if they have one."""
        return None

    def _solve(self, rows: Batch, *, online: bool, may_be_lawful: bool = False) -> Solved:
        rng = np.random.default_rng([self.seed, self.steps])
        rows = self._usable(rows._replace(rewards=_capped(rows)))
        with one_blas_thread():
            solved = None
            if may_be_lawful or (
                online and self.from_log and self.steps < self.from_log.careful_until
            ):
                solved = self.safe_step(
                    rows, online, np.random.default_rng([self.seed, self.steps, 1])
                )
            solved = solved or self.solve(rows, self._solved.solution, online, rng)
        bounds = return_bounds(rows, self.gamma)
        return solved._replace(solution=solved.solution._replace(bounds=bounds))

    def _usable(self, rows: Batch) -> Batch:
        function = self._solved.solution.function
        return without_glitches(function.scaler.moments, rows) if is_exposed(function) else rows

    def _finish(self, solved: Solved) -> None:
        self._adopt(solved)
        if solved.from_log is not None:
            self.from_log = solved.from_log
        elif self.from_log is not None:
            self.from_log = self.from_log._replace(is_kept=False)
        self.refits += 1
        self._solved_at = self.steps
        self._due = self.steps + max(tuned.LEAST_GROWTH, int(tuned.GROWTH * len(self.store)))

    def _adopt(self, solved: Solved) -> None:
        self._solved, self._preview = solved, None
        self._catch_up: tuple[int, CatchUp] | None = None
        self._acting = solved.solution.theta if solved.acting is None else solved.acting
        self.choose = solved.solution.function.chooser(self._acting)

    def solution(self) -> Solution:
        """It reflects every row. It is made only to be read, so learning never depends on it."""
        if self._preview is None or self._preview[0] != self.steps:
            if self.refits or not self.steps:
                self._preview = self.steps, self._caught_up()
            else:
                self._preview = self.steps, self._solve(self.store.rows, online=False).solution
        return self._preview[1]

    def _caught_up(self) -> Solution:
        solution, stored = self._solved.solution, len(self.store)
        if not solution.units.reward_scale:  # there was no reward, so θ holds only optimism
            units = ValueUnits(action_gap=solution.units.action_gap)
            solution = solution._replace(theta=np.zeros_like(solution.theta), units=units)
        if self.steps == self._solved_at or self._is_careful:  # a few rows could undo the margin
            return solution
        older, dropped = max(stored - (self.steps - self._solved_at), 1), self.steps - stored
        # It is put back only once it is whole, in case a user's function fails part way.
        kept, self._catch_up = self._catch_up, None
        if kept is None or kept[0] != dropped:
            rows = self._usable(self.store.rows.rows(slice(older)))
            with one_blas_thread():
                regression = self.recursive_regression(solution, rows)
            kept = dropped, CatchUp(solution, rows, regression, self.gamma)
        if not kept[1].add(self.store.since(older + kept[1].count)):
            return self._caught_up()
        self._catch_up = kept
        return kept[1].solution

    def _uncertainty(self) -> tuple[Posterior, float]:
        """The posterior, and the largest reward, which is taken as the targets' noise."""
        if self._posterior is None or self._posterior[0] != self.steps:
            rows = self._usable(self.store.rows)
            noise = largest_reward(_capped(rows)) or 1.0
            self._posterior = self.steps, self.posterior(self.solution(), rows), noise
        return self._posterior[1:]

    def deviations(self, observations: Floats) -> Floats:
        with one_blas_thread():
            posterior, noise = self._uncertainty()
            return noise * np.sqrt(posterior.variances(observations))

    def covariance(self) -> Floats:
        with one_blas_thread():
            posterior, noise = self._uncertainty()
            return (
                noise / (self.solution().units.reward_scale or 1.0)
            ) ** 2 * posterior.covariance()

    def drop_action_gap(self) -> None:
        self.action_gap, self._preview = 0.0, None

    def diagnostics(self) -> dict[str, Any]:
        solution, iterations, converged, *_ = self._solved
        rows = self.store.rows
        return {
            "parameters": solution.function.size,
            "stored": len(self.store),
            "capped_rewards": int(np.count_nonzero(_capped(rows) != rows.rewards)),
            "refits": self.refits,
            "iterations": iterations,
            "converged": converged,
        }

    def snapshot(self) -> Snapshot:
        return {
            "steps": self.steps,
            "refits": self.refits,
            "due": self._due,
            "solved_at": self._solved_at,
            "gap": self.action_gap,
            "iterations": self._solved.iterations,
            "converged": self._solved.converged,
            "acting": self._acting,
            **nested("solution", self._solved.solution.snapshot()),
            **nested("store", self.store.snapshot()),
            **(self.from_log.snapshot() if self.from_log else {}),
        }

    def restore(self, saved: SavedArrays) -> None:
        self.steps, self.refits = saved.count("steps"), saved.count("refits")
        self._due, self.action_gap = saved.count("due"), saved.number("gap", 0, 1)
        self._solved_at = saved.count("solved_at", self.steps)
        solution = Solution.restored(self._solved.solution.function, saved.within("solution"))
        acting = saved.take("acting", np.float64, solution.theta.shape).copy()
        self._adopt(Solved(solution, saved.count("iterations"), saved.flag("converged"), acting))
        self.store.restore(saved.within("store"))
        self.from_log = FromLog.restored(saved)
        if self.steps and not len(self.store):
            raise ValueError("it has taken steps, but holds no transitions")


class LinearReplayLearner(ReplayLearner):
    """On a linear model the posterior is the regression itself."""

    @abstractmethod
    def posterior(self, solution: Solution, rows: Batch) -> RidgePosterior: ...

    def recursive_regression(self, solution: Solution, rows: Batch) -> RecursiveRegression:
        return self.posterior(solution, rows)

    def plain_basis(self, rows: Batch, rng: np.random.Generator) -> LinearFunction:
        """The model's features for these rows, before any values are known."""
        function = self._solved.solution.function.calibrated(rows.observations, rng)
        return cast(LinearFunction, function)

    def safe_step(self, rows: Batch, online: bool, rng: np.random.Generator) -> Solved | None:
        last, from_log = self._solved.solution, self.from_log
        counted = rows.rows(rows.weights > 0) if np.count_nonzero(rows.weights) > 0 else rows
        allowed, law = allowed_actions(counted, last.function.actions), last
        if not online:
            some = LawSample(self.plain_basis(counted, rng), counted, allowed)
            if not some.is_lawful():
                return None
            weights = some.law(some.rows.actions)
            law = Solution(some.function, weights.ravel())
            from_log = FromLog.of_controller(some.trials(weights)[1], len(rows.rewards), self.steps)
        assert from_log is not None

        # A gap is measured from the best of all actions, which the law does not take.
        evaluator, followed = copy.copy(self), following(law, rows)
        evaluator.action_gap = 0.0
        solved = evaluator.solve(followed, last, False, rng)
        values = solved.solution
        some = LawSample(cast(LinearFunction, values.function), counted, allowed)
        labels = some.rows.actions
        if online:
            labels = some.choices(last.function.values(last.theta, some.rows.observations))
        weights, margin = some.law(labels), None
        if (
            not from_log.is_kept
            or some.trials(weights)[0] >= tuned.LEAST_TRIALS * some.logged.sum()
        ):
            probes = some.rows.observations[:_VARIANCE_ROWS]
            variances = self.posterior(values, rows).variances(probes)
            error = standard_error(
                values, sample(followed, tuned.LAW_ROWS, rng), variances, self.gamma
            )
            margin = tuned.MARGIN_ERRORS * error
        return solved._replace(
            solution=with_margin(values, some, weights, margin),
            from_log=from_log._replace(is_kept=margin is None),
        )


def _capped(rows: Batch) -> Floats:
    return RewardCap.of(rows).capped(rows)
