"""Finding the sensors that read pure noise, which would only blur a kernel.

Values cannot show this in time: the warm-up may have had no reward at all. But a sensor that is
drawn afresh at each step can matter only through the reward, termination or the next observation.
"""

from statistics import NormalDist

import numpy as np

from slstd_agents.arrays import Flags, Floats, one_blas_thread
from slstd_agents.defaults import Family
from slstd_agents.defaults import scaling as tuned
from slstd_agents.experience.batch import Batch, restored_batch
from slstd_agents.learners.batch.targets import arrivals
from slstd_agents.learners.online.warm_up import HeldRows
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested


class NoiseFilter:
    """Shrinks the inputs that are fresh at each step, while none of them shows an effect.

    Once one does, the others may have effects too weak to show, so then all count in full.
    """

    def __init__(self, function: ValueFunction) -> None:
        self._function = function
        self._shrink(np.zeros(function.scaler.size, np.bool_), np.zeros((2, 0)))

    def _shrink(self, noise: Flags, evidence: Floats) -> None:
        self._noise, self._evidence, self.is_on = noise, evidence, bool(noise.any())
        self.recent = HeldRows(self._function.actions)
        scaler = self._function.scaler
        scaler.weights[:] = 1.0
        if self.is_on:
            # The others get the resolution that they would have alone: the inputs share a
            # variance of 1, and a default kernel widens with the root of their number.
            sensors = self._function.observations.size
            scaler.weights[:] = sensors / max(sensors - int(noise.sum()), 1)
            scaler.weights[noise] *= tuned.NOISE_WEIGHT

    def calibrate(self, rows: Batch) -> None:
        """Choose the inputs' weights from the warm-up."""
        function, scaler, goes_on = self._function, self._function.scaler, ~rows.terminated
        least = tuned.NOISE_ROWS_EACH * max(function.actions, scaler.size // 3)
        if function.family is not Family.KERNEL or goes_on.sum() < max(least, tuned.NOISE_ROWS):
            return
        scaler.fit(rows.observations)
        now = scaler.transform(rows.observations[goes_on])
        lagged = _unit(now) * _unit(scaler.transform(rows.next_observations[goes_on]))
        is_fresh = np.abs(lagged.mean(axis=0)) < tuned.FRESH_ERRORS / np.sqrt(len(lagged))
        varies = np.ptp(now, axis=0) > 0
        is_fresh &= varies & np.isnan(scaler.map.level)
        if is_fresh.any() and (varies & ~is_fresh).any():
            evidence = self._test(is_fresh, rows)
            if not _is_significant(evidence, tuned.FIRST_NOISE_LEVEL):
                self._shrink(is_fresh, evidence)

    def review(self) -> Batch | None:
        """The `recent` rows if they complete the evidence of an effect. The filter is then off."""
        if self.recent.count < tuned.NOISE_ROWS:
            return None
        rows, kept = self.recent.rows(), tuned.NOISE_EVIDENCE_KEPT
        evidence = self._evidence * [[kept], [kept**2]] + self._test(self._noise, rows)
        has_effect = _is_significant(evidence, tuned.LATER_NOISE_LEVEL)
        self._shrink(self._noise & (not has_effect), evidence)
        return rows if has_effect else None

    def _test(self, noise: Flags, rows: Batch) -> Floats:
        scaler, ends = self._function.scaler, rows.terminated[:, None]
        now = scaler.transform(rows.observations)
        later = scaler.transform(arrivals(rows))
        outcomes = np.column_stack([rows.rewards, ends, (later - now * ~noise) * ~ends])
        taken = np.eye(self._function.actions)[rows.actions]
        with one_blas_thread():
            return _score_test(now[:, noise], _unit(now[:, ~noise]), taken, _unit(outcomes))

    def snapshot(self) -> Snapshot:
        if not self.is_on:
            return {}
        recent = self.recent.rows().snapshot() if self.recent.count else {}
        return {"inputs": self._noise, "evidence": self._evidence, **nested("recent", recent)}

    def restore(self, saved: SavedArrays) -> None:
        if "inputs" not in saved:
            self._shrink(np.zeros_like(self._noise), np.zeros((2, 0)))
            return
        function, noise = self._function, saved.take("inputs", np.bool_, self._noise.shape)
        self._shrink(noise.copy(), saved.take("evidence", np.float64, (2, None)).copy())
        recent = restored_batch(saved.within("recent"), function.observations, function.actions)
        self.recent.hold(recent)


def _score_test(fresh: Floats, known: Floats, taken: Floats, outcomes: Floats) -> Floats:
    """Scores and their variances, for what the `known` inputs and the action leave unexplained.

    It tries cubics in each fresh input and products of two, for all actions and for each, and the
    cubics times each known input.
    """
    design = np.column_stack([known, taken])
    residuals = outcomes - design @ np.linalg.lstsq(design, outcomes, rcond=None)[0]
    residuals *= residuals.std(axis=0) > 1e-6  # the rest is rounding
    # Ranks, so that neither the noise's distribution nor a wild reading matters.
    ranks = _unit(np.column_stack([np.searchsorted(np.sort(x), x) for x in fresh.T]))
    cubics = _unit(np.hstack([ranks, ranks**2, ranks**3 - 1.8 * ranks]))  # Legendre's
    first, second = np.triu_indices(fresh.shape[1], 1)
    terms = np.hstack([cubics, ranks[:, first] * ranks[:, second]])
    place = taken @ _unit(np.arange(taken.shape[1]))  # for actions that lie along a scale
    pairs = [(terms, by) for by in (np.ones(len(taken)), place, *taken.T)]
    pairs += [(cubics, by) for by in (*known.T, *(known.T * place))]
    products = [(left.T, residuals * by[:, None]) for left, by in pairs]
    scores = np.concatenate([left @ right for left, right in products], axis=None)
    variances = np.concatenate([left**2 @ right**2 for left, right in products], axis=None)
    return np.array([scores, variances])


def _is_significant(evidence: Floats, level: float) -> bool:
    """Whether any score is, with Bonferroni's correction."""
    scores, variances = evidence
    errors = NormalDist().inv_cdf(level / (2 * len(scores)))
    return bool((scores**2 > errors**2 * variances).any())


def _unit(columns: np.ndarray) -> Floats:
    """With a mean of 0 and a variance of 1, or 0 where constant."""
    deviation = columns.std(axis=0)
    varies = (np.ptp(columns, axis=0) > 0) & (deviation > 0)
    return (columns - columns.mean(axis=0)) / np.where(varies, deviation, np.inf)
