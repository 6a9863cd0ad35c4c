"""Whether a log is a controller's, and what a learner did about that.

A controller's actions follow a *law*, apart from a share of random ones. Only those show what the
other actions do, so another action must beat the law's by a margin of standard errors.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import cholesky, solve_triangular

from slstd_agents.arrays import Flags, Floats, one_blas_thread
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.models import Linear, Nystroem
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.spaces import ObservationCodec


class FromLog(NamedTuple):
    """What came of the latest log. The defaults are those of random play."""

    random_share: float = 1.0  # of the log's actions
    is_kept: bool = False  # the policy is still the logged law
    careful_until: int = 0  # the step until which the policy changes only by safe steps

    @classmethod
    def of_controller(cls, random_share: float, rows: int, steps: int) -> FromLog:
        """For so many `rows` in all, after so many earlier `steps`."""
        return cls(float(random_share), True, steps + (1 + tuned.CAREFUL_STEPS_PER_ROW) * rows)

    def snapshot(self) -> Snapshot:
        return {f"from_log.{name}": value for name, value in self._asdict().items()}

    @classmethod
    def restored(cls, saved: SavedArrays) -> FromLog | None:
        saved = saved.within("from_log")
        if "is_kept" not in saved:
            return None
        share = saved.number("random_share", 0, 1)
        return cls(share, saved.flag("is_kept"), saved.count("careful_until"))


def rests_on_log(own_steps: float, log: Batch) -> bool:
    """Whether the log could show a law, and the agent has too little experience of its own."""
    rows = len(log.rewards)
    return rows >= tuned.LEAST_LAW_ROWS and own_steps <= tuned.OWN_SHARE * rows


def allowed_actions(rows: Batch, actions: int) -> Flags:
    """Rows × actions, in each row's own state: the mask of a row that arrived there, if any did."""
    count = len(rows.rewards)
    if rows.next_masks.all():
        return np.ones((count, actions), np.bool_)
    goes_on = ~rows.terminated
    both = np.vstack([rows.observations, rows.next_observations[goes_on]]) + 0.0  # −0 becomes 0
    places = np.unique(both, axis=0, return_inverse=True)[1]
    masks = np.ones((places.max() + 1, actions), np.bool_)
    masks[places[count:]] = rows.next_masks[goes_on]
    allowed = masks[places[:count]]
    allowed[np.arange(count), rows.actions] = True
    return allowed


class Whitened:
    """Features in the basis where their ridge regression is a plain sum.

    Attributes:
        features: Rows × features, in that basis.
        back: Turns its weights into those of the given features.
    """

    def __init__(self, features: Floats, penalty: Floats) -> None:
        matrix = features.T @ features + penalty
        matrix.flat[:: len(matrix) + 1] *= 1 + 1e-10
        self.back = solve_triangular(cholesky(matrix), np.eye(len(matrix)))
        self.features = features @ self.back

    def regress(self, targets: Floats) -> Floats:
        return self.back @ (self.features.T @ targets)

    def held_out(self, targets: Floats) -> Floats:
        """Rows × targets: what the regression on all the other rows predicts for each."""
        leverage = np.minimum((self.features**2).sum(axis=1, keepdims=True), 1 - 1e-9)
        return (self.features @ (self.features.T @ targets) - leverage * targets) / (1 - leverage)


def predictable_share(codec: ObservationCodec, observations: Floats, actions: Floats) -> float:
    """The held-out R² of a kernel regression of actions on observations, for the best actuator."""
    rng = np.random.default_rng(0)
    some = rng.permutation(len(actions))[: tuned.LAW_ROWS]
    observations, actions = observations[some], actions[some] - actions[some].mean(axis=0)
    function = Linear(Nystroem()).bind(codec, 1, rng)
    function.calibrate(observations, rng)
    with one_blas_thread():
        white = Whitened(function.features(observations), function.head_precision())
        errors = ((actions - white.held_out(actions)) ** 2).sum(axis=0)
    sizes = (actions**2).sum(axis=0)
    # An actuator that never moves says nothing of the others; alone, it is a law.
    moves = np.ptp(actions, axis=0) > 0
    return float((1 - errors[moves] / sizes[moves]).max()) if moves.any() else 1.0
