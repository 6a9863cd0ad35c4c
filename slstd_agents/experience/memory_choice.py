"""The memory that data shows to matter."""

from typing import Any

import numpy as np
from gymnasium import Space

from slstd_agents import limits
from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.defaults import memory as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.memory import Memory
from slstd_agents.logs import Transitions

_MOST_LEVELS = 32  # of a discrete column, the commonest, that get an indicator


def chosen_memory(
    transitions: Transitions,
    observation_space: Space[Any],
    action_space: Space[Any],
    steps: int | None = None,
) -> Memory:
    """The memory for a log: its steps, unless they are given, its moves and its resting actions."""
    blank = Memory(observation_space, action_space, 0)
    return fitted_memory(blank, blank.read(transitions), steps)


def fitted_memory(
    blank: Memory, log: Batch, steps: int | None = None, *, with_moves: bool = True
) -> Memory:
    """`chosen_memory`, for rows that are already in stretches."""
    steps = needed_steps(blank, log) if steps is None else steps
    if not (steps and blank.is_continuous):
        return blank.changed(steps)
    # A mask speaks of positions, so it could not apply to moves.
    has_masks = len(log.next_masks) or len(blank.readings) + len(blank.codes) < len(blank.rest) - 1
    moves = largest_moves(blank, log) if with_moves and not has_masks else None
    return blank.changed(steps, moves, resting_law(blank, log))


def largest_moves(memory: Memory, log: Batch) -> Floats | None:
    """None unless every actuator moves smoothly."""
    actions = memory.actions_of(log)
    moves = np.diff(actions, axis=0)[log.steps[1:] > 0]
    if not moves.any() or (moves.std(axis=0) > tuned.SMOOTH * actions.std(axis=0)).any():
        return None
    return np.abs(moves).max(axis=0)


def resting_law(memory: Memory, log: Batch) -> Floats:
    """A regression of the action on the readings: where the logged controller would stand."""
    rows = _sample(len(log.steps))
    seen, actions = log.observations[rows], memory.actions_of(log)[rows]
    scale, inputs = _deviations(seen), _standardized(seen)
    gram = inputs.T @ inputs + np.eye(len(scale))
    slopes = np.linalg.solve(gram, inputs.T @ (actions - actions.mean(axis=0))) / scale[:, None]
    return np.vstack([slopes, actions.mean(axis=0) - seen.mean(axis=0) @ slopes])


def needed_steps(blank: Memory, log: Batch, present: int = 0) -> int:
    """The most steps that any target needs. The `present` ones stay if they are nearly as good."""
    lags, by_block = held_out_losses(blank, log)
    losses = by_block.mean(axis=0)
    costs = losses + tuned.DOUBLING_GAIN * np.log2(np.maximum(lags, 1))[:, None]
    best, targets = costs.argmin(axis=0), np.arange(losses.shape[1])
    gains = by_block[:, 0] - by_block[:, best, targets]
    doubt = tuned.STANDARD_ERRORS * gains.std(axis=0) / np.sqrt(len(gains))
    needs_memory = gains.mean(axis=0) - doubt > tuned.FIRST_GAIN
    steps = int(lags[best[needs_memory].max(initial=0)])
    if steps and present in lags[1:]:
        regrets = costs[lags == present][0] - costs.min(axis=0)
        if regrets[needs_memory].max() < tuned.DOUBLING_GAIN:
            return present
    return steps


def held_out_losses(blank: Memory, log: Batch) -> tuple[Integers, Floats]:
    """Numbers of steps, and held-out blocks × those × targets: the logarithm of a typical error.

    The targets are the next observation and the reward. Each fit is nonlinear in the present
    observation and action, and linear in the past.
    """
    rows, codec = _sample(len(log.steps)), blank.observation_codec
    places = np.arange(len(rows)) * tuned.BLOCKS // len(rows)
    is_held = places % tuned.HELD_OUT == 1
    room = int((~is_held).sum()) // tuned.ROWS_PER_FEATURE
    width = len(blank.readings) + len(blank.codes) + blank.action_size
    longest = min(
        tuned.LAGS[-1],
        int(log.steps.max()),
        (limits.OBSERVATION_SIZE - codec.size) // width,
        room // width,
    )
    sample = log.rows(rows)
    targets, is_discrete = _targets(blank, sample)
    if not (longest and targets.size) or len(rows) < tuned.FEWEST_ROWS:
        return np.zeros(1, np.int64), np.zeros((1, 1, 0))
    memory = blank.changed(longest)
    states = memory.states_of(log, rows)
    actions = memory.actions_of(sample).reshape(len(rows), -1)
    taken = _standardized(actions) if memory.is_continuous else _indicators(actions)
    readings, codes = _standardized(states[:, memory.readings]), states[:, memory.codes]
    is_tabular = not (len(memory.readings) or memory.is_continuous)
    blocks = [np.zeros((len(rows), 0))]
    if not is_tabular:
        present = np.hstack([readings, _indicators(codes), taken])
        blocks = [_smooth_features(present, min(tuned.SMOOTH_FEATURES, room))]
    for lag in range(longest):
        blocks.append(_lag_features(memory, states, actions, taken, lag))
        if sum(block.shape[1] for block in blocks[1:]) > tuned.LAG_FEATURES:
            break
    lags = np.array([lag for lag in tuned.LAGS if lag < len(blocks) - 1] + [len(blocks) - 1])
    sizes, features = np.cumsum([block.shape[1] for block in blocks])[lags], np.hstack(blocks)
    if is_tabular:  # the best memoryless fit is the mean of each state and action
        cells = np.unique(np.hstack([codes, actions]), axis=0, return_inverse=True)[1]
        features, targets = (_less_means(part, cells, ~is_held) for part in (features, targets))
    errors = _nested_errors(features, sizes, targets, is_held, is_discrete)
    losses = []
    for place in np.unique(places[is_held]):
        squares = errors[places[is_held] == place] ** 2 + tuned.NEGLIGIBLE**2
        # A rare value of a discrete target is no outlier.
        losses.append(np.where(is_discrete, np.log(squares.mean(0)), np.log(squares).mean(0)) / 2)
    return lags, np.array(losses)


def _targets(memory: Memory, log: Batch) -> tuple[Floats, Flags]:
    """Those that vary, and whether each takes only a few values."""
    after = log.next_observations
    changes = (after - log.observations)[:, memory.readings]
    targets = np.column_stack([changes, _indicators(after[:, memory.codes]), log.rewards])
    targets = _standardized(targets)
    targets = targets[:, targets.any(axis=0)]
    targets = targets[:, _sample(targets.shape[1], tuned.SAMPLE_TARGETS)]
    return targets, np.array([len(np.unique(each)) <= tuned.FEW_VALUES for each in targets.T])


def _less_means(columns: Floats, cells: Integers, is_known: Flags) -> Floats:
    """Each row less the mean of its cell's known rows, or 0 if there are none."""
    counts, sums = np.bincount(cells, is_known), np.zeros((cells.max() + 1, columns.shape[1]))
    np.add.at(sums, cells[is_known], columns[is_known])
    return (columns - (sums / np.maximum(counts, 1)[:, None])[cells]) * (counts[cells, None] > 0)


def _smooth_features(inputs: Floats, count: int) -> Floats:
    """The inputs, their products if those are few, and random waves of several lengths."""
    rng, size = np.random.default_rng(0), inputs.shape[1]
    left, right = np.triu_indices(size) if size * (size + 1) <= count else np.diag_indices(size)
    waves = max(count - size - len(left), count // 4)
    directions = rng.normal(size=(size, waves)) * rng.uniform(0.2, 1.5, waves) / np.sqrt(size)
    phases = (inputs @ directions + rng.uniform(0, 2 * np.pi, waves)).astype(np.float32)
    products = inputs[:, left] * inputs[:, right]
    return np.column_stack([np.ones(len(inputs)), inputs, products, np.cos(phases)])


def _lag_features(
    memory: Memory, states: Floats, actions: Floats, taken: Floats, lag: int
) -> Floats:
    past = states[:, memory.past_actions[lag]]
    values = _indicators(states[:, memory.past_values[lag]])
    features = [states[:, memory.changes[lag]], values]
    if values.shape[1] * taken.shape[1] <= _MOST_LEVELS:  # a cue says which action will pay
        features.append((values[:, :, None] * taken[:, None]).reshape(len(states), -1))
    features.append(past if memory.is_continuous else _indicators(past))
    if not lag:  # speeds and moves often have a cost
        moves = actions - past
        features.append(features[0] ** 2)
        features += [moves**2, np.abs(moves)] if memory.is_continuous else [moves != 0]
    return _standardized(np.hstack(features))


def _nested_errors(
    features: Floats, sizes: Integers, targets: Floats, is_held: Flags, is_discrete: Flags
) -> Floats:
    """Held-out rows × sizes × targets: the errors of Huber fits on the first so many features.

    In an orthonormal basis that keeps the features' order, all these fits share their products.
    """
    known = features[~is_held]
    ridge = 1e-7 * len(known) * np.eye(known.shape[1])
    basis = features @ np.linalg.inv(np.linalg.cholesky(known.T @ known + ridge)).T
    basis, count = basis.astype(np.float32), targets.shape[1]
    is_used = np.arange(basis.shape[1])[:, None] < np.repeat(sizes, count)
    wanted = np.tile(targets.astype(np.float32), len(sizes))
    known, known_targets = basis[~is_held], wanted[~is_held]
    weights = known.T @ known_targets * is_used
    for _ in range(tuned.ROBUST_ROUNDS):
        residuals = known_targets - known @ weights
        bound = tuned.OUTLIER * np.median(np.abs(residuals[::4]), axis=0)
        bound[np.tile(is_discrete, len(sizes))] = np.inf
        weights += known.T @ residuals.clip(-bound, bound) * is_used
    return (wanted[is_held] - basis[is_held] @ weights).reshape(-1, len(sizes), count)


def _sample(count: int, most: int = tuned.SAMPLE_ROWS) -> Integers:
    """In order, at random so that no period of the log is favoured, and with the last."""
    if count <= most:
        return np.arange(count)
    others = np.random.default_rng(0).choice(count - 1, most - 1, replace=False)
    return np.append(np.sort(others), count - 1)


def _deviations(columns: Floats) -> Floats:
    """Infinite for a column that varies only by rounding."""
    deviations = columns.std(axis=0)
    return np.where(deviations > 1e-12 * np.abs(columns).max(axis=0), deviations, np.inf)


def _standardized(columns: Floats, center: bool = True) -> Floats:
    return (columns - center * columns.mean(axis=0)) / _deviations(columns)


def _indicators(columns: Floats) -> Floats:
    blocks = [np.zeros((len(columns), 0))]
    for column in columns.T:
        levels, counts = np.unique(column, return_counts=True)
        blocks.append(column[:, None] == levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
    return np.hstack(blocks)
