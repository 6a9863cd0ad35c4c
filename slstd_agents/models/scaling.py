"""Observations as model inputs that do not depend on the user's units.

A continuous column gives one input, (x − center)·gain. A discrete column gives one input for
each of its values, or one number like any other where a basis lays a grid over it.
"""

from typing import Literal, NamedTuple

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.kernels import Kernel, inlined
from slstd_agents.defaults import scaling as tuned
from slstd_agents.models import moments
from slstd_agents.persistence.snapshots import Snapshot
from slstd_agents.spaces import ObservationCodec


class InputMap(NamedTuple):
    column: Integers  # of the observation, for each input
    level: Floats  # the discrete value that switches an input on; NaN for a continuous one
    center: Floats
    gain: Floats
    bound: Floats


@inlined
def scale_inputs(inputs: InputMap, obs: Floats, out: Floats) -> None:
    for k in range(len(out)):
        value = obs[inputs.column[k]]
        if not np.isnan(inputs.level[k]):
            value = 1.0 if value == inputs.level[k] else 0.0
        value = (value - inputs.center[k]) * inputs.gain[k]
        out[k] = min(max(value, -inputs.bound[k]), inputs.bound[k])


@Kernel
def _scale_rows(inputs: InputMap, observations: Floats, out: Floats) -> None:
    for row in range(len(observations)):
        scale_inputs(inputs, observations[row], out[row])


class Scaler:
    """Keeps an `InputMap` in step with the data.

    "raw" leaves numbers as they are, and "none" gives no inputs at all.
    "standard" centres them and gives the inputs that vary a total variance of 1.
    "range" maps `low`…`high` to 0…`span`; an infinite bound is taken from the data.
    """

    def __init__(
        self,
        observations: ObservationCodec,
        mode: Literal["none", "raw", "standard", "range"],
        *,
        low: Floats | None = None,
        high: Floats | None = None,
        span: Floats | float = 1.0,
    ) -> None:
        self.mode, self._span = mode, span
        self._low = observations.low if low is None else low
        self._high = observations.high if high is None else high
        self._expanded = observations.discrete & (mode != "range")
        widths = np.where(self._expanded, observations.levels, 1) * (mode != "none")
        self.size = sum(widths.tolist())
        limits.require_within(
            "model inputs, with one for each value of a discrete observation",
            self.size,
            limits.MODEL_INPUTS,
            "Describe the state by a few numbers in a Box, or pass your own features.",
        )
        column = np.repeat(np.arange(observations.size), widths)
        place = np.arange(self.size) - (np.cumsum(widths) - widths)[column]
        level = np.where(self._expanded[column], observations.low[column] + place, np.nan)
        bound = np.full(self.size, limits.MAGNITUDE)
        self.map = InputMap(column, level, np.zeros(self.size), np.ones(self.size), bound)
        self.weights = np.ones(self.size)  # of the standardised inputs
        self.moments = moments.new(observations.low, observations.high)
        bounded = np.isfinite(self._high - self._low).all()
        self.adaptive = mode == "standard" or (mode == "range" and not bounded)
        if mode in ("standard", "range"):
            self.refresh()

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """Of each column, as the basis or the space gives them; infinite where there is none."""
        return self._low, self._high

    @property
    def has_data(self) -> bool:
        return moments.has_data(self.moments)

    @property
    def share(self) -> float:
        """The standard deviation of one standardised input, while all weigh the same."""
        return float(self.map.bound[0]) / tuned.FARTHEST_INPUT

    def fit(self, observations: Floats) -> None:
        moments.measure(self.moments, observations)
        if self.adaptive:
            self.refresh()

    def refresh(self) -> None:
        """Set the map, in place, from the moments recorded so far."""
        mean, deviation, lowest, highest = moments.summarize(self.moments)
        if self.mode == "range":
            low = np.where(np.isfinite(self._low), self._low, lowest)
            high = np.where(np.isfinite(self._high), self._high, highest)
            self.map.center[:] = low
            self.map.gain[:] = self._span / np.where(_varies(low, high), high - low, np.inf)
            return
        varies = _varies(lowest, highest)
        spread = floored_spread(deviation, highest - lowest, tuned.WIDEST_RANGE)
        spread = np.where(self._expanded, np.sqrt(0.5), np.where(varies, spread, np.inf))
        share = 1 / np.sqrt(max(int(np.sum(varies | self._expanded)), 1))
        self.map.center[:] = np.where(self._expanded, 0.0, mean)[self.map.column]
        self.map.gain[:] = (share / spread)[self.map.column] * self.weights
        self.map.bound[:] = tuned.FARTHEST_INPUT * share * self.weights

    def transform(self, observations: Floats) -> Floats:
        out = np.empty((len(observations), self.size))
        _scale_rows(self.map, observations, out)
        return out

    def snapshot(self) -> Snapshot:
        return {
            "moments": self.moments[: moments.SAVED_ROWS],
            "center": self.map.center,
            "gain": self.map.gain,
            "bound": self.map.bound,
        }


def floored_spread(deviation: Floats, extent: Floats, widest: float) -> Floats:
    """A sensor that seldom moves has a tiny deviation, so its range sets a floor."""
    return np.maximum(deviation, extent / widest)


def _varies(low: Floats, high: Floats) -> np.ndarray:
    # Differences in the last bits are rounding, not signal.
    return high - low > np.maximum(1e-13 * np.abs(high), 1 / limits.MAGNITUDE)
