"""Keeps the planner's transitions, and decides when to fit again."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.defaults import logs
from slstd_agents.defaults import planner as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.store import Store
from slstd_agents.learners.batch.targets import return_bounds
from slstd_agents.learners.glitches import without_glitches
from slstd_agents.learners.planning.logged_law import fit_logged_law
from slstd_agents.learners.planning.logged_task import LoggedTask, modelled_rows
from slstd_agents.learners.planning.safe_improvement import improve
from slstd_agents.learners.planning.search import Controller, Plan, search_offsets
from slstd_agents.learners.planning.solving import LAW, SEARCH, Solved, solve, unsolved
from slstd_agents.learners.planning.units import Units
from slstd_agents.learners.planning.world import Experience
from slstd_agents.learners.wild_rewards import RewardCap
from slstd_agents.models import moments
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.spaces import ObservationCodec


def usable(rows: Batch, observations: ObservationCodec) -> Batch:
    """Without glitches or rows of no weight. A terminal observation is never read."""
    if rows.weights.any() and not rows.weights.all():
        rows = rows.rows(rows.weights > 0)
    rows = rows._replace(
        rewards=RewardCap.of(rows).capped(rows),
        next_observations=np.where(
            rows.terminated[:, None], rows.observations, rows.next_observations
        ),
    )
    return without_glitches(moments.new(observations.low, observations.high), rows)


class Caution(NamedTuple):
    """What is kept once a controller's log has been fitted."""

    noise: Floats  # by which each control is explored
    has_improved: bool
    lacks_memory: bool


class PlanningLearner:
    def __init__(
        self,
        observations: ObservationCodec,
        controls: int,
        *,
        is_discrete: bool,
        capacity: int,
        warmup: int,
        gamma: float,
        seed: int,
    ) -> None:
        self.gamma, self._seed, self._is_discrete = gamma, seed, is_discrete
        self._observations = observations
        self.store = Store(observations, controls, capacity, continuous=not is_discrete)
        self.steps = self.refits = self._solved_at = 0
        self.caution: Caution | None = None
        self._bounds = 0, (0.0, 0.0)
        self._due, rng = warmup, np.random.default_rng(seed)
        self.offsets = search_offsets(controls, is_discrete, rng)
        self._unsolved = unsolved(observations.size, controls, is_discrete, rng)
        self._adopt(Units(observations.size), self._unsolved)

    def learn(self, row: Batch) -> None:
        """Add one row. A fit that fails or is interrupted changes nothing."""
        fitted = None
        if self.steps + 1 >= self._due:
            fitted = self._solve(self.store.with_log(row), self.steps + 1)
        self.store.add(row)
        self.steps += 1
        if fitted:
            self._finish(*fitted)

    def fit(self, batch: Batch) -> None:
        rows, steps = self.store.with_log(batch), self.steps + len(batch.rewards)
        fitted = self._solve(rows, steps, is_log=True)
        self.store.replace(rows, np.random.default_rng([self._seed, steps]))
        self.steps = steps
        self._finish(*fitted)

    def _solve(
        self, rows: Batch, steps: int, *, is_log: bool = False
    ) -> tuple[Units, Solved, Caution | None]:
        rows = usable(rows, self._observations)
        units, solved = self.units.extended(rows), self.solved
        if units.are_outgrown(rows):
            units, solved = Units(len(units.gain)).extended(rows), self._unsolved
        rng, rounds = np.random.default_rng([self._seed, steps]), tuned.LOG_ROUNDS if is_log else 1
        with one_blas_thread():
            may_be_cautious = not self._is_discrete and (is_log or self.caution is not None)
            if may_be_cautious and (safe := self._improve(rows, units, solved, rounds, rng)):
                return units, *safe
            data = self.experience(rows, units)
            for _ in range(rounds):
                solved = solve(solved, data, steps - self._solved_at, self.gamma, rng)
        return units, solved, None

    def _improve(
        self, rows: Batch, units: Units, last: Solved, rounds: int, rng: np.random.Generator
    ) -> tuple[Solved, Caution] | None:
        """None if the rows are of random play, or of this agent's own bold exploration."""
        if self.refits and self.caution is None and not rows.logged.all():
            return None
        rows = modelled_rows(rows)
        data = units.experience(rows)
        logged = fit_logged_law(data, False, rng)
        if self.caution is None and logged.explained < logs.CONTROLLED:
            return None
        task = LoggedTask(rows, data, logged, last.world, self.gamma, rng)
        is_new = self.caution is None or last is self._unsolved
        solved, is_better = improve(
            last, task, logged.law if is_new else self.plan.actor, rounds, rng
        )
        gentle = np.maximum(logged.noise, logs.GENTLE_NOISE * data.controls.std(axis=1))
        noise, has_improved, _ = self.caution or (gentle, False, False)
        return solved, Caution(noise, has_improved or is_better, task.lacks_memory)

    @property
    def return_bounds(self) -> tuple[float, float]:
        """Those that the kept rewards allow."""
        if self._bounds[0] != self.steps:
            self._bounds = self.steps, return_bounds(self.store.rows, self.gamma)
        return self._bounds[1]

    def experience(self, rows: Batch, units: Units) -> Experience:
        if self._is_discrete:
            rows = rows._replace(controls=np.eye(len(self.solved.law.readout))[rows.actions])
        return units.experience(rows)

    def is_controlled(self, log: Batch) -> bool:
        """Whether the states explain much of a log's discrete actions."""
        rows = modelled_rows(log)
        data = self.experience(rows, Units(len(self.units.gain)).extended(rows))
        with one_blas_thread():
            logged = fit_logged_law(data, True, np.random.default_rng(self._seed))
        return len(rows.rewards) >= logs.FEWEST_ROWS and logged.explained > logs.CONTROLLED

    def has_jumps(self) -> bool:
        """Whether the model misses some change, and by rare large errors, which noise is not."""
        rows, errors = self.store.rows, self.solved.errors[:-1]
        changes = (rows.next_observations - rows.observations)[~rows.terminated] * self.units.gain
        if not len(changes):
            return False
        is_jumpy = errors * changes.std(axis=0) > tuned.JUMPY * self.solved.world.noise
        return bool((is_jumpy & (errors > tuned.POOR_MODEL)).any())

    def _finish(self, units: Units, solved: Solved, caution: Caution | None) -> None:
        self._adopt(units, solved)
        self.caution = caution
        self.refits, self._solved_at, size = self.refits + 1, self.steps, len(self.store)
        growth = min(tuned.GROWTH * size, max(tuned.MOST_GROWTH, tuned.SLOWEST_GROWTH * size))
        self._due = self.steps + max(int(growth) // tuned.LEAST_GROWTH, 1) * tuned.LEAST_GROWTH

    def _adopt(self, units: Units, solved: Solved) -> None:
        self.units, self.solved = units, solved
        self.plan = greedy = self._plan(solved.policy)
        self._explorer = greedy if solved.novelty is None else self._plan(SEARCH)
        self._controller: Controller | None = None

    def _plan(self, policy: int) -> Plan:
        solved = self.solved
        return Plan(
            center=self.units.center,
            gain=self.units.gain,
            actor=solved.law if policy == LAW else solved.actor,
            offsets=self.offsets if policy == SEARCH else self.offsets[:0],
            world=solved.searched_world,
            critic=solved.critic,
            gamma=self.gamma,
            margin=solved.margin,
        )

    def explore(self, obs: Floats) -> Floats:
        """The controls to try, before noise."""
        if self._controller is None:
            self._controller = Controller(self._explorer)
        return self._controller(obs)

    def snapshot(self) -> Snapshot:
        return {
            "steps": self.steps,
            "refits": self.refits,
            "solved_at": self._solved_at,
            "due": self._due,
            "offsets": self.offsets,
            **nested("units", self.units.snapshot()),
            **nested("solved", self.solved.snapshot()),
            **nested("store", self.store.snapshot()),
            **nested("caution", self.caution._asdict() if self.caution else {}),
        }

    def restore(self, saved: SavedArrays) -> None:
        self.steps, self.refits = saved.count("steps"), saved.count("refits")
        self._solved_at, self._due = saved.count("solved_at", self.steps), saved.count("due")
        saved.fill({"offsets": self.offsets})
        saved.within("units").fill(self.units.snapshot())
        self._adopt(self.units, self.solved.restored(saved.within("solved")))
        if "caution.noise" in saved:
            noise = saved.take("caution.noise", np.float64, self.solved.law.readout_bias.shape)
            self.caution = Caution(
                noise.copy(), *(saved.flag(f"caution.{name}") for name in Caution._fields[1:])
            )
        self.store.restore(saved.within("store"))
