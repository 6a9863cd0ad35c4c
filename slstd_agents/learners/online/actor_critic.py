"""An actor and its sLSTD critic, learned from each transition once, in constant memory.

This does what is rare enough to run in Python: warm-up, forgetting, rescaling, restarts and logs.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.linalg import block_diag

from slstd_agents import limits
from slstd_agents.arrays import Floats, Integers, one_blas_thread
from slstd_agents.defaults import actor_critic as tuned
from slstd_agents.defaults.one_pass import LEAST_WARMUP, UPKEEP_STEPS
from slstd_agents.defaults.scaling import CATCH_UP_ROWS
from slstd_agents.estimators.sigma import SigmaRule
from slstd_agents.estimators.slstd import slstd_estimator
from slstd_agents.experience.batch import Batch, restored_batch
from slstd_agents.learners.glitches import expect_readings
from slstd_agents.learners.online.actor_loop import (
    COUNTS,
    HORIZON,
    INPUT_VARIANCE,
    LEVELS,
    MEAN_SQUARE_SLOPE,
    UPDATES,
    ActorLoop,
    admit_rows,
    discount,
    learn_rows,
    term_rows,
)
from slstd_agents.learners.online.practice import LearnedTask
from slstd_agents.learners.online.priors import PRIOR_RANGE
from slstd_agents.learners.online.second_order import blend
from slstd_agents.learners.online.warm_up import HeldRows
from slstd_agents.learners.wild_rewards import RewardCap
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Settings, setting

_RUNAWAY = 1e12  # a weight over the largest return: far past any true value, and far from overflow
_SAMPLE_ROWS = 4_000  # of a log, from which its controller is judged


class LearningSettings(Settings):
    warmup: int = setting(LEAST_WARMUP, "steps that find the readings' scale", LEAST_WARMUP, 10**6)
    prior: float = setting(100.0, "prior variance of a weight of the critic", **PRIOR_RANGE)
    action_prior: float = setting(1.0, "that of the actions' effects, over `prior`", **PRIOR_RANGE)
    trend_prior: float = setting(1.0, "a further factor for their linear part", **PRIOR_RANGE)
    curvature_prior: float = setting(1.0, "that of ∂²Q/∂u², over `prior`", **PRIOR_RANGE)
    level_prior: float = setting(1.0, "that of the constant, over `prior`", **PRIOR_RANGE)
    forgetting: float = setting(0.0, "share of the way back to the prior, each step", 0, 1)
    kernel_decay: float = setting(0.0, "share that the critic's kernels lose, each step", 0, 1)
    quadratic: bool = setting(False, "give the critic the products of the readings")
    leverage: float = setting(0.0, "how much less a state counts, the farther out it lies", 0, 1e6)
    horizon_steps: float = setting(0.0, "steps in which the horizon grows by one; 0 for at once")
    actor_rate: float = setting(1e-3, "share of a Newton step that the actor takes", 0, 1)
    damping: float = setting(
        1.0, "of that step, over the critic's usual slope", 0, 1e6, positive=True
    )
    weight_decay: float = setting(0.0, "of the actor, over that slope", 0, 1e6)
    average_share: float = setting(0.0, "share of all steps that the greedy policy averages", 0, 1)


class ActorCriticLearner:
    """`function` is the actor: a linear model with one output for each actuator."""

    def __init__(
        self, function: ValueFunction, settings: LearningSettings, gamma: float, seed: int
    ) -> None:
        self.function, self._settings, self._seed = function, settings, seed
        actuators, width = function.actions, function.head_width
        self._kernels = width - 1 - function.scaler.size  # a constant and the inputs follow them
        pairs = _input_pairs(function) if settings.quadratic else np.zeros((0, 2), np.int64)
        size = (actuators + 1) * width + actuators * (actuators + 1) // 2 + len(pairs)
        limits.require_matrices(size, "Planner")
        limits.require_in_file(size**2)
        self._prior, no_root = np.zeros((size, size)), np.zeros((0, 0))
        # A linear critic needs no sigma points, and so neither P nor Σ.
        self.critic = slstd_estimator(
            np.zeros(size),
            self._prior.copy(),
            no_root,
            no_root,
            SigmaRule(0.0, 0.0, 0.0),
            actions=1,
            guard="skip",
            linear=True,
        )
        self.loop = ActorLoop(
            gamma=gamma,
            horizon_growth=1 / max(settings.horizon_steps, 1 / limits.MAGNITUDE),
            actor_rate=settings.actor_rate,
            damping=settings.damping,
            weight_decay=settings.weight_decay,
            least_trim=tuned.LEAST_TRIM,
            leverage=settings.leverage,
            average_share=settings.average_share,
            returns=np.zeros(2),
            cap=RewardCap.new(),
            counts=np.zeros(len(COUNTS), np.int64),
            levels=np.zeros(len(LEVELS)),
            actor=np.zeros((actuators, width)),
            trim=np.zeros(actuators),
            mean_controls=np.zeros(actuators),
            mean_inputs=np.zeros(function.scaler.size),
            constant=self._kernels,
            average_actor=np.zeros((actuators, width)),
            average_critic=np.zeros(size),
            pairs=pairs,
            moments=function.scaler.moments,
            features=np.zeros(width),
            controls=np.zeros(actuators),
            step=np.zeros(width),
        )
        self._first_horizon = tuned.FIRST_HORIZON if settings.horizon_steps else limits.MAGNITUDE
        self.loop.levels[HORIZON], self._restarts = self._first_horizon, 0
        self._learned, self._is_warming_up, self._held = 0, True, HeldRows(actuators)
        self._learn_rows: Callable[..., None] | None = None

    def learn(self, row: Batch) -> None:
        """Take one transition. After the warm-up, a few held ones are learned at each step."""
        if not (self._is_warming_up or self._held.count):
            self._update(self.loop, row)
            if self._learned == 2 * self._settings.warmup + tuned.TRIM_SEARCH:
                self._review_warm_up()
            return
        self._held.hold(row)
        if self._is_warming_up and self._held.count >= self._settings.warmup:
            self._calibrate(self._held.rows())
        for _ in range(0 if self._is_warming_up else min(CATCH_UP_ROWS, self._held.count)):
            self._update(self.loop, self._held.first(1))
            self._held.drop(1)

    def _review_warm_up(self) -> None:
        """Warm up again about the trim, if the plant drifted off under mid-range controls.

        The inputs' scale is then that of the drift, and the critic is fitted to it.
        """
        loop, trim = self.loop, self.loop.trim.copy()
        if trim.any() and loop.levels[INPUT_VARIANCE] < tuned.NARROW_INPUTS**2:
            self._start_again()
            loop.trim[:] = loop.mean_controls[:] = loop.actor[:, loop.constant] = trim
            loop.average_actor[...], self._is_warming_up = loop.actor, True

    def noise_shares(self) -> Floats:
        """Each actuator's room between its trim and its nearer bound.

        Wider noise would be clipped on one side, and push the plant off harder than the actor
        could push back.
        """
        return np.maximum(1.0 - np.abs(self.loop.trim), tuned.LEAST_NOISE_SHARE)

    def fit(self, log: Batch) -> None:
        """Learn from the held rows and the log. Diagnostics and bounds count only real rows."""
        held, loop = self._held, self.loop
        expect_readings(loop.moments, log)
        held.hold(log)
        if self._is_warming_up and held.count < LEAST_WARMUP:
            return
        rows, self._held = held.rows(), HeldRows(self.function.actions)
        if is_fresh := self._is_warming_up:
            self._calibrate(rows)
        earlier, admitted = int(loop.counts[UPDATES]), np.zeros(len(rows.rewards), np.bool_)
        loop.cap.expect(rows)
        admit_rows(loop, rows, admitted)
        rows, tallies = rows.rows(admitted), (loop.counts, loop.returns, *loop.cap)
        real = [array.copy() for array in tallies]
        loop.counts[UPDATES], rng = earlier, np.random.default_rng([self._seed, self._learned])
        if rows.terminated.all():  # no value rests on another, so there is nothing to imagine
            self._pass_over(loop, rows.rows(rng.permutation(len(rows.rewards))))
        else:
            trust = 0.0 if is_fresh else earlier / (earlier + len(rows.rewards))
            with one_blas_thread():
                self._fit_by_practice(rows, trust, rng)
        for array, kept in zip(tallies, real, strict=True):
            array[...] = kept

    def _fit_by_practice(self, log: Batch, trust: float, rng: np.random.Generator) -> None:
        """Keep the actor that does best in a model of the log, and fit the values to its returns.

        The model knows nothing of earlier data, whose share of all is `trust`. So by that share,
        the present actor is credited with its own values.
        """
        loop, task = self.loop, LearnedTask(log, self.function.observations, self.loop.gamma, rng)
        sample, starts = _sample(log), rng.choice(task.starts, tuned.TRIAL_STARTS)
        live = [*self._learned_arrays().values(), *self.function.snapshot().values(), loop.levels]
        best, record = [array.copy() for array in live], -np.inf

        def trial() -> float:
            return float(task.returns(self._greedy, starts, self._greedy(starts)).mean())

        if trust:
            record, own = trial(), self.values(starts, self._greedy(starts)).mean()
            record += trust * max(own - record, 0.0)
        is_afresh = trust < 0.5  # what little came before would hold the practice back
        steps = min(tuned.PRACTICE_PER_ROW * len(log.rewards), tuned.MOST_PRACTICE)
        # From the starts, practice can get caught in a bad habit, such as spinning. From all the
        # logged states it seldom does, but those of an unstable plant are mostly past saving.
        for origins in (task.starts, task.logged):
            task.begin_at(origins)
            if is_afresh:
                self._start_as_logged(task, sample)
            scores = []
            for _ in self._practice(task, sample, steps):
                scores.append(trial())
                if scores[-1] > record:
                    best, record, trust = [array.copy() for array in live], scores[-1], 0.0
            if not is_afresh or _has_settled(scores):
                break
        task.begin_at(task.starts)
        for array, kept in zip(live, best, strict=True):
            array[...] = kept

        # A regression on whole returns, unlike the critic's update, does not build on its errors.
        observations, controls, returns, weights = task.valued_points(self._greedy)
        terms = self._terms(observations, controls)
        gram = (terms.T * weights) @ terms + tuned.VALUE_RIDGE * np.linalg.inv(self._prior)
        blend(loop.average_critic, np.linalg.solve(gram, (weights * returns) @ terms), 1 - trust)
        if trust < 0.5:  # the values are now those of γ
            loop.levels[HORIZON] = limits.MAGNITUDE

    def _start_as_logged(self, task: LearnedTask, sample: Batch) -> None:
        """Copy the logged controller, on the scale of the states near the episodes' starts."""
        self._start_again()
        loop = self.loop
        loop.actor[...] = loop.average_actor[...] = self._logged_law(sample)[0]
        self.function.scaler.fit(task.visited(self._greedy, tuned.PRACTICE_LENGTHS[0]))
        loop.actor[...] = loop.average_actor[...] = self._logged_law(sample)[0]
        loop.counts[UPDATES] = 0

    def _practice(self, task: LearnedTask, sample: Batch, steps: int) -> Iterator[None]:
        """Learn in the model as in an env, with a pause for each trial, the first at once."""
        # An actor that is free to settle at a bound would seek the model's errors there.
        loop = self.loop._replace(least_trim=np.inf)
        if loop.gamma < 1:
            lacking = 1 / (1 - loop.gamma) - float(loop.levels[HORIZON])
            growth = lacking / (tuned.GROWING_SHARE * steps)
            loop = loop._replace(horizon_growth=max(growth, loop.horizon_growth))
        law, noise = self._logged_law(sample)
        noise = np.maximum(noise, tuned.LEAST_PRACTICE_NOISE)
        hidden = self.unvaried_actuators(sample)
        noise[hidden] = 0.0  # the model cannot know their effects, so they keep to the logged law
        yield
        for done in range(0, steps, tuned.TRIAL_INTERVAL):
            length = float(np.interp(done, [0, steps], tuned.PRACTICE_LENGTHS))
            for _ in range(0, min(tuned.TRIAL_INTERVAL, steps - done), tuned.PRACTICE_EPISODES):
                loop.actor[hidden] = law[hidden]
                self._pass_over(loop, task.play(partial(self._controls, loop.actor), noise, length))
            if hidden:
                law = self._logged_law(sample)[0]  # since the inputs' scale has moved
                loop.actor[hidden] = loop.average_actor[hidden] = law[hidden]
            yield

    def _logged_law(self, rows: Batch) -> tuple[Floats, Floats]:
        """The actor that is nearest to these controls, and their deviations from it."""
        features = self.function.features(rows.observations.copy())
        is_kernel = np.arange(features.shape[1]) < self._kernels
        ridge = np.linalg.inv(self.function.head_covariance()) * np.where(
            is_kernel, *tuned.LAW_RIDGES
        )
        law = np.linalg.solve(features.T @ features + ridge, features.T @ rows.controls)
        return law.T, np.std(rows.controls - features @ law, axis=0)

    def _controls(self, actor: Floats, observations: Floats) -> Floats:
        return self.function.values(actor.reshape(-1), observations).clip(-1, 1)

    def _greedy(self, observations: Floats) -> Floats:
        return self._controls(self.loop.average_actor, observations)

    def _calibrate(self, rows: Batch) -> None:
        self.function.calibrate(rows.observations, np.random.default_rng(self._seed))
        self.loop.cap.expect(rows)
        self._renew_prior()
        self.critic.M[...], self._is_warming_up = self._prior, False

    def _renew_prior(self) -> None:
        settings, actuators = self._settings, self.function.actions
        of_state = self.function.head_covariance()
        of_action = settings.action_prior * of_state
        constant = self._kernels
        of_action[constant:, constant:] *= settings.trend_prior
        of_state[constant, constant] *= settings.level_prior
        hessian = settings.curvature_prior * np.eye(actuators * (actuators + 1) // 2)
        blocks = of_state, *[of_action] * actuators, hessian, np.eye(len(self.loop.pairs))
        self._prior[...] = settings.prior * block_diag(*blocks)

    def _pass_over(self, loop: ActorLoop, rows: Batch) -> None:
        start = 0
        while start < len(rows.rewards):
            stop = start + UPKEEP_STEPS - self._learned % UPKEEP_STEPS
            self._update(loop, rows.rows(slice(start, stop)))
            start = stop

    def _update(self, loop: ActorLoop, rows: Batch) -> None:
        """The rows must not reach past the next upkeep."""
        if self._learn_rows is None:
            self._learn_rows = learn_rows.entry(self.critic, self.function.compiled, loop, rows)
        self._learn_rows(self.critic, self.function.compiled, loop, rows)
        self._learned += len(rows.rewards)
        if self._learned % UPKEEP_STEPS == 0:
            if np.abs(self.critic.theta).max() > _RUNAWAY * np.abs(loop.returns).max():
                # Learning off policy can diverge, and does not come back by itself.
                self._start_again()
                self._restarts += 1
            blend(self.critic.M, self._prior, 1 - (1 - self._settings.forgetting) ** UPKEEP_STEPS)
            # Forgetting also lifts the prior's hold on θ, and kernels with little data would drift.
            width = self.function.head_width
            heads = self.critic.theta[: (self.function.actions + 1) * width].reshape(-1, width)
            heads[:, : self._kernels] *= (1 - self._settings.kernel_decay) ** UPKEEP_STEPS
            self.function.scaler.refresh()

    def _start_again(self) -> None:
        loop = self.loop
        for weights in (self.critic.theta, loop.actor, loop.average_critic, loop.average_actor):
            weights[...] = 0.0
        loop.trim[:] = loop.mean_controls[:] = 0.0
        self.critic.M[...] = self._prior
        loop.levels[[HORIZON, MEAN_SQUARE_SLOPE]] = self._first_horizon, 0.0

    def unvaried_actuators(self, log: Batch) -> list[int]:
        """Those that a log set by the state alone, which hides their effects."""
        rows = _sample(log)
        features, found = self.function.features(rows.observations.copy()), []
        for actuator, controls in enumerate(rows.controls.T):
            free = np.abs(controls) < 1 - 1e-6  # a clipped law is a law too
            if free.sum() > max(2 * features.shape[1], len(free) / 4):
                with one_blas_thread():
                    law = features[free] @ np.linalg.lstsq(features[free], controls[free])[0]
                if np.std(controls[free] - law) < tuned.LEAST_LOGGED_NOISE:
                    found.append(actuator)
        return found

    def _terms(self, observations: Floats, controls: Floats) -> Floats:
        out = np.empty((len(observations), len(self._prior)))
        rows = np.ascontiguousarray(observations), np.ascontiguousarray(controls)
        term_rows(self.function.compiled, self.loop, *rows, out)
        return out

    def values(self, observations: Floats, controls: Floats) -> Floats:
        """Q by the averaged critic, within the returns that the rewards so far allow."""
        out = np.empty(len(observations))
        for part in self.function.chunks(len(out), 100 * len(self._prior)):
            terms = self._terms(observations[part], controls[part])
            out[part] = (terms * self.loop.average_critic).sum(axis=1)
        return out.clip(*self.loop.returns)

    def diagnostics(self) -> dict[str, Any]:
        return {
            "parameters": len(self._prior),
            **dict(zip(COUNTS, self.loop.counts.tolist(), strict=True)),
            "restarts": self._restarts,
            "discount": discount(self.loop.gamma, float(self.loop.levels[HORIZON])),
        }

    def _learned_arrays(self) -> dict[str, Floats]:
        return {
            "critic": self.critic.theta,
            "returns": self.loop.returns,
            "M": self.critic.M,
            "actor": self.loop.actor,
            "trim": self.loop.trim,
            "mean_controls": self.loop.mean_controls,
            "mean_inputs": self.loop.mean_inputs,
            "average_actor": self.loop.average_actor,
            "average_critic": self.loop.average_critic,
        }

    def snapshot(self) -> Snapshot:
        return {
            "learned": self._learned,
            "restarts": self._restarts,
            "warming_up": self._is_warming_up,
            **self._learned_arrays(),
            **nested("cap", self.loop.cap.snapshot()),
            **dict(zip(COUNTS, self.loop.counts, strict=True)),
            **dict(zip(LEVELS, self.loop.levels, strict=True)),
            **nested("model", self.function.snapshot()),
            **nested("held", self._held.rows().snapshot() if self._held.count else {}),
        }

    def restore(self, saved: SavedArrays) -> None:
        function = self.function
        function.restore(saved.within("model"))
        saved.fill(self._learned_arrays())
        saved.within("cap").fill(self.loop.cap.snapshot())
        self.loop.counts[:] = [saved.count(name) for name in COUNTS]
        self.loop.levels[:] = [saved.number(name, float(name == "horizon")) for name in LEVELS]
        self._learned, self._is_warming_up = saved.count("learned"), saved.flag("warming_up")
        self._restarts = saved.count("restarts")
        rows = restored_batch(saved.within("held"), function.observations, function.actions)
        if len(rows.controls) != len(rows.rewards):
            raise ValueError("the transitions of its warm-up lack their actions")
        self._held = HeldRows(function.actions)
        self._held.hold(rows)
        self._renew_prior()


def _has_settled(scores: list[float]) -> bool:
    """Whether the later half of a practice's trials kept nearly all that it ever gained."""
    top = max(scores)
    return top - min(scores[len(scores) // 2 :]) <= tuned.SETTLED_LOSS * (top - scores[0])


def _sample(log: Batch) -> Batch:
    return log.rows(slice(None, None, 1 + len(log.rewards) // _SAMPLE_ROWS))


def _input_pairs(function: ValueFunction) -> Integers:
    """Every pair of continuous inputs or, where those would be too many, each with itself."""
    inputs = np.flatnonzero(np.isnan(function.scaler.map.level))
    if len(inputs) > tuned.MOST_PAIRED_INPUTS:
        return np.column_stack([inputs, inputs])
    return inputs[np.column_stack(np.tril_indices(len(inputs)))]
