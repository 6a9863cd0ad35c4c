"""What every exported controller does with an observation: check, normalise and scale it."""

from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.export.program import Program
from slstd_agents.models.acting import Acting
from slstd_agents.models.scaling import InputMap
from slstd_agents.rollout import normalization
from slstd_agents.spaces import ObservationCodec

_FAR = 0.5  # widths of a reading's training range, beyond either end of it
_SINGLE_STEPS = 1_000  # the fewest floats that must lie within a reading's training range


def check(program: Program, codec: ObservationCodec) -> None:
    """Refuses a reading that is not finite, or a discrete one outside its space."""
    ends = np.abs([codec.low, codec.high])[:, codec.discrete]
    if program.single and (ends > 2**24).any():
        raise ValueError(
            "cannot export this policy in single precision: a float cannot hold discrete "
            'values past 16,777,216. Use precision="double".'
        )
    largest = np.nextafter(limits.MAGNITUDE, 0)
    low = program.limit("LOW", np.where(codec.discrete, codec.low, -largest))
    high = program.limit("HIGH", np.where(codec.discrete, codec.high, largest))
    clipped = program.clip("obs[k]", f"{low}[k]", f"{high}[k]")
    with program.loop("k", codec.size):
        with program.when(f"obs[k] != {clipped}"):  # which holds for NaN too
            program.write(program.syntax.refuse)
        if codec.discrete.any():
            is_discrete = program.constant("IS_DISCRETE", codec.discrete)
            with program.when(f"{is_discrete}[k]"), program.when("floor(obs[k]) < obs[k]"):
                program.write(program.syntax.refuse)


def normalize(program: Program, policy: Acting) -> str:
    """Does what the training env's frozen normaliser did, if any. Returns the array to use."""
    if policy.notes.get(normalization.NOTE) is None:
        return "obs"
    mean, std, limit = _normalizer(policy)
    scaled = f"(obs[i] - {program.constant('MEAN', mean)}[i]) / {program.constant('STD', std)}[i]"
    bound = f"{program.limit('LIMIT', limit)}[i]"
    normalized = program.zeros("normalized", len(mean))
    program.for_each(len(mean), f"{normalized}[i] = {program.clip(scaled, f'-{bound}', bound)}")
    return normalized


def scale(program: Program, scaling: InputMap, source: str) -> None:
    """Writes `inputs`: in the model's units, with an indicator for each discrete value."""

    def kth(name: str, values: np.ndarray) -> str:
        return f"{program.constant(name, values)}[k]"

    scaled = f"(value - {kth('CENTER', scaling.center)}) * {kth('GAIN', scaling.gain)}"
    bound = f"{program.limit('BOUND', scaling.bound)}[k]"
    is_indicator = ~np.isnan(scaling.level)
    program.zeros("inputs", len(scaling.column))
    with program.loop("k", len(scaling.column)):
        program.declare("double", f"value = {source}[{kth('COLUMN', scaling.column)}]")
        if is_indicator.any():
            with program.when(kth("IS_INDICATOR", is_indicator)):
                program.write(f"value = value == {kth('LEVEL', np.nan_to_num(scaling.level))}")
        program.write(f"inputs[k] = {program.clip(scaled, f'-{bound}', bound)}")


def raw_range(policy: Acting, lowest: Floats, highest: Floats) -> tuple[Floats, Floats] | None:
    """The training range before any normaliser. One that was never recorded is all zeros."""
    if not (lowest.any() or highest.any()):
        return None
    mean, std, _ = _normalizer(policy)
    return mean + std * lowest, mean + std * highest


def far_readings_body(
    program: Program, codec: ObservationCodec, seen: tuple[Floats, Floats] | None
) -> str:
    """Code that returns how many numbers of `obs` lie far outside the training data."""
    if seen is None:
        program.write(program.syntax.no_range)
        return program.take_body()
    lowest, highest = seen
    width = np.where(codec.discrete, 0.0, highest - lowest)
    rounding = np.finfo(np.float32).eps * np.abs(seen).max(axis=0)
    is_blurred = (width > 1e-6 * rounding) & (width < _SINGLE_STEPS * rounding)
    if program.single and is_blurred.any():
        k = int(is_blurred.argmax())
        raise ValueError(
            f"cannot export this policy in single precision: number {k} of its observation lay "
            f"between {lowest[k]} and {highest[k]}, which a float can hardly tell apart. Use "
            'precision="double", or train on the distance from a typical reading.'
        )
    margin = np.maximum(_FAR * width, rounding)  # a still sensor may be rounded differently
    low, high = (
        program.limit("FAR_LOW", lowest - margin),
        program.limit("FAR_HIGH", highest + margin),
    )
    program.declare("int", "count = 0")
    clipped = program.clip("obs[i]", f"{low}[i]", f"{high}[i]")
    program.for_each(codec.size, f"count += obs[i] != {clipped}")
    program.write("return count")
    return program.take_body()


def _normalizer(policy: Acting) -> tuple[Floats, Floats, Floats]:
    """The mean, the deviation and the limit by which each column was normalised in training."""
    codec = policy.observation_codec
    mean, std, limit = (np.full(codec.size, value) for value in (0.0, 1.0, limits.MAGNITUDE))
    record: dict[str, Any] | None = policy.notes.get(normalization.NOTE)
    if record is None:
        return mean, std, limit
    by_key = {part["key"]: part for part in record["parts"]}
    if not record["is_last"] or len(by_key) < len(record["parts"]):
        raise ValueError(
            "cannot export this policy for raw readings: its observations were normalised in "
            "another process, in several ways, or before another wrapper changed them. Train "
            "without the normalising wrapper, since the agents scale observations themselves."
        )
    for part in codec.parts:
        if found := by_key.get(part.path[0] if part.path else None):
            mean[part.columns], std[part.columns] = found["mean"], found["std"]
            limit[part.columns] = found["clip"]
    return mean, std, limit
