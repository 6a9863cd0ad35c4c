"""Faults known from other libraries, for every agent, through `observe` and through `fit`."""

import copy
import dataclasses

import numpy as np
import pytest
from gymnasium import spaces
from numba.core import event
from samples import MIXED, MODELS, Q_AGENTS, as_log, random_steps, state, taught

from slstd_agents import AGENTS, Transitions, models

BOX, TWO = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
SECOND_ORDER = ["slstd-q", "neural-lstd", "ktd-q"]
every_agent = pytest.mark.parametrize("name", Q_AGENTS)
either_way = pytest.mark.parametrize("way", ["observe", "fit"])


def feed(agent, way, steps):
    if way == "fit":
        return agent.fit(as_log(steps))
    for step in steps:
        agent.observe(*step)
    return agent


def features(obs):
    return np.array([1.0, *obs])


def plane(theta, obs):
    return theta @ features(obs)


@every_agent
@either_way
@pytest.mark.parametrize(("space", "obs"), [(spaces.Discrete(1), 0), (BOX, np.zeros(2))])
@pytest.mark.parametrize("reward", [1.0, -1.0])
def test_a_time_limit_is_not_a_terminal_state(name, way, space, obs, reward):
    agent = AGENTS[name](space, spaces.Discrete(1), gamma=0.9, seed=0)
    feed(agent, way, [(obs, 0, reward, obs, False, t % 5 == 4) for t in range(2500)])
    assert agent.q_values(obs) == pytest.approx([10 * reward], rel=0.05)


@every_agent
@either_way
@pytest.mark.parametrize("discrete", [True, False])
def test_returns_never_cross_between_episodes(name, way, discrete):
    """Two envs take turns, and one is reset with no flag. Neighbours pay the opposite."""
    space, places = (spaces.Discrete(4), range(4)) if discrete else (BOX, np.eye(2).tolist())
    good, bad, win, lose = places if discrete else [*places, *np.negative(places).tolist()]
    turns = [(good, 0, 0.0, win, False), (lose, 0, -1.0, good, True)]
    turns += [(bad, 0, 0.0, lose, False), (win, 0, 1.0, bad, True)]
    agent = feed(AGENTS[name](space, spaces.Discrete(1), gamma=0.9, seed=0), way, turns * 500)
    values = agent.q_values([good, bad, win, lose])[:, 0]
    assert values == pytest.approx([0.9, -0.9, 1, -1], abs=0.1)


@every_agent
def test_an_action_with_no_data_is_counted_and_reported(name):
    agent = AGENTS[name](BOX, spaces.Discrete(3, start=-1), seed=0)
    with pytest.warns(UserWarning, match=r"no data for actions \[1\]"):
        agent.fit(as_log([step for step in random_steps(agent, 60) if step[1] != 1]))
    assert np.isfinite(agent.q_values([0, 0])).tolist() == [True] * 3


@every_agent
@either_way
def test_a_sensor_that_starts_to_move_late(name, way):
    rng = np.random.default_rng(0)
    seen = np.column_stack([rng.uniform(-1, 1, 5000), rng.integers(2, size=5000)])
    seen[:1500, 1], actions = 0, rng.integers(2, size=5000)
    rewards = np.where(actions, -1, 1) * seen[:, 0] - 2 * seen[:, 1]
    steps = list(zip(seen, actions, rewards, seen, [True] * 5000, strict=True))
    agent = AGENTS[name](BOX, TWO, seed=0)
    assert np.abs(feed(agent, way, steps[:1560]).q_values(seen)).max() < 6  # twice any reward
    values = feed(agent, way, steps[1560:]).q_values([[0.5, 0], [0.5, 1]])
    assert values == pytest.approx(np.array([[0.5, -0.5], [-1.5, -2.5]]), abs=0.3)


@every_agent
@either_way
@pytest.mark.parametrize("bound", [np.inf, 3.4e38, 0.01])
def test_bounds_that_say_nothing_or_are_wrong(name, way, bound):
    rng = np.random.default_rng(0)
    seen, actions = rng.normal(5, 2, (1000, 1)), rng.integers(2, size=1000)
    rewards = np.where(actions, 1, -1) * (seen[:, 0] - 5)
    agent = AGENTS[name](spaces.Box(-bound, bound, (1,)), TWO, seed=0)
    feed(agent, way, list(zip(seen, actions, rewards, seen, [True] * 1000, strict=True)))
    assert agent.predict([[2], [4], [6], [8]])[0].tolist() == [0, 0, 1, 1]


@every_agent
@either_way
def test_a_start_only_renames_states_and_actions(name, way):
    plain = AGENTS[name](spaces.Discrete(3), spaces.Discrete(3), seed=0)
    moved = AGENTS[name](spaces.Discrete(3, start=-1), spaces.Discrete(3, start=-1), seed=0)
    steps = random_steps(plain, 100)
    feed(plain, way, steps)
    feed(moved, way, [(s - 1, a - 1, r, n - 1, *ends) for s, a, r, n, *ends in steps])
    assert np.array_equal(moved.q_values([-1, 0, 1]), plain.q_values([0, 1, 2]))
    for obs in [0, 1, 2] * 20:
        assert moved.act(obs - 1) == plain.act(obs) - 1
        assert moved.greedy_policy()(obs - 1) == plain.greedy_policy()(obs) - 1


def read_only(array):
    return np.broadcast_to(array, array.shape)


FORMS = {
    "float32": lambda array: array.astype(np.float32),
    "integers": lambda array: array.astype(np.int8),
    "lists": lambda array: array.tolist(),
    "read-only": read_only,
    "strided": lambda array: np.stack([array, array], axis=-1)[..., 0],
    "column-major": lambda array: np.array(array, order="F"),
    "big-endian": lambda array: array.astype(">f8"),
}


@every_agent
@either_way
def test_any_form_of_array_gives_the_same_result_with_no_compiling(name, way):
    rng = np.random.default_rng(0)
    sizes = [(40, 2, 2), 40, 40, (40, 2, 2), 40, 40]
    columns = [rng.integers(2, size=size).astype(float) for size in sizes]

    def run(form):
        agent = AGENTS[name](spaces.Box(0, 1, (2, 2)), TWO, seed=0)
        if way == "fit":
            agent.fit(Transitions(*map(form, columns)))
        else:  # the numbers are 0-d arrays
            feed(agent, way, [[form(column[t, ...]) for column in columns] for t in range(40)])
        one, all_ = form(columns[0][0]), form(columns[0])
        return state(agent), agent.act(one), agent.q_values(all_).tolist(), agent.predict(one)[0]

    expected = run(np.array)
    with event.install_recorder("numba:compiler_lock") as compiling:
        for label, form in FORMS.items():
            assert run(form) == expected, label
    assert not compiling.buffer


GOOD = {"obs": [0.0, 0.5], "action": 1, "reward": 7e3, "next_obs": [0.5, 0.0], "terminated": False}
MISTAKES = [
    *(("obs", np.array([0, bad]), "finite.* at index") for bad in (np.nan, np.inf, -1e300)),
    ("next_obs", np.array([np.nan, 0], np.float32), "finite"),
    *(("reward", bad, "finite") for bad in (np.nan, -np.inf, np.float32("inf"))),
    ("reward", [1.0, 2.0], r"one number; got shape \(2,\)"),
    ("reward", None, "numbers; got None"),
    ("obs", np.zeros(3), r"shape \(3,\); expected \(2,\)"),
    ("obs", np.zeros((1, 2)), r"shape \(1, 2\); expected \(2,\)"),
    ("obs", (np.zeros(2), {}), r"env.reset\(\) returns"),
    *(("action", bad, rf"in Discrete\(2\); got {bad}") for bad in (2, -1, 0.5)),
    ("terminated", 2, "True or False"),
    ("truncated", {}, "numbers"),
    ("next_mask", [0, 0], "allows no action; expected at least one of 2"),
    ("next_mask", [1, 0, 1], r"shape \(3,\); expected \(2,\)"),
]


@every_agent
@pytest.mark.parametrize("steps", [0, 10, 1100])
def test_bad_input_is_named_and_changes_nothing(name, steps):
    agent = taught(AGENTS[name](BOX, TWO, seed=0), steps)
    before = state(agent)
    for argument, value, message in MISTAKES:
        with pytest.raises(ValueError, match=f"^{argument} .*{message}"):
            agent.observe(**GOOD | {argument: value})
        if argument in ("obs", "next_mask"):
            options = {"obs": GOOD["obs"], argument.removeprefix("next_"): value}
            with pytest.raises(ValueError, match=message):
                agent.act(**options)
    assert state(agent) == before
    agent.observe(**GOOD)
    assert agent.steps == steps + 1


@every_agent
def test_a_bad_row_in_a_log_is_named_and_changes_nothing(name):
    agent = taught(AGENTS[name](MIXED, TWO, seed=0), 10)
    before, steps = state(agent), random_steps(agent, 20)
    for column, value, message in [
        (0, {"z": [0, np.nan], "a": 0}, "observations"),
        (3, {"z": [0, 0], "a": 2}, r"next_observations\['a'\] must be in Discrete.*got 2.*19"),
        (1, 2, r"actions must be in Discrete\(2\); got 2.*19"),
        (2, np.inf, "rewards"),
        (2, 1e200, "rewards"),
    ]:
        last = (*steps[-1][:column], value, *steps[-1][column + 1 :])
        with pytest.raises(ValueError, match=message):
            agent.fit(as_log([*steps[:-1], last]))
    with pytest.raises(ValueError, match=r"has 3 numbers in a row, but .* has 2"):
        agent.fit(as_log([(o := {"z": [0, 0, 0], "a": 0}, 0, 0, o, False)]))
    assert state(agent) == before


def failing(function, output):
    """The function, except at one observation."""

    def sometimes(*arguments):
        if arguments[-1][0] != 0.125:
            return function(*arguments)
        return output() if callable(output) else output + function(*arguments)

    return sometimes


@every_agent
@either_way
@pytest.mark.parametrize("kind", ["features", "custom"])
@pytest.mark.parametrize("steps", [3, 250])
@pytest.mark.parametrize(
    ("output", "error", "message"),
    [(np.nan, ValueError, "model's .*output must be finite"), (lambda: 1 / 0, ArithmeticError, "")],
)
def test_a_users_function_that_fails_changes_nothing(
    name, way, kind, steps, output, error, message
):
    model = models.Linear(failing(features, output))
    if kind == "custom":
        model = models.Custom(failing(plane, output), np.zeros((2, 3)))
    agent = taught(AGENTS[name](BOX, TWO, model=model, seed=0), steps)
    twin, good = copy.deepcopy(agent), random_steps(agent, 60, seed=5)
    for place in ("obs", "next_obs"):
        bad = (*(GOOD | {place: [0.125, 0]}).values(), False)
        with pytest.raises(error, match=message or "division"):
            feed(agent, way, [*good, bad] if way == "fit" else [bad])
    assert state(agent) == state(twin)
    assert state(feed(agent, way, good)) == state(feed(twin, way, good))


def random_log(rows, actions):
    rng = np.random.default_rng(0)
    seen, ends = rng.integers(4, size=rows + 1), rng.random(rows) < 0.05
    taken, rewards = rng.integers(actions, size=rows), rng.choice([-1.0, 1.0], rows)
    return Transitions(seen[:-1], taken, rewards, seen[1:], ends)


def factors(agent):
    return [np.diag(value) for name, value in agent._snapshot().items() if name.endswith("root")]


TWICE = models.Linear(np.array([[1, 0.2, 0.2], [1, 0.9, 0.9], [1, -0.5, -0.5], [1, 0.0, 0.0]]))


@pytest.mark.parametrize("name", SECOND_ORDER)
@pytest.mark.filterwarnings("ignore:the transitions have no data")
def test_forgetting_does_not_wind_up_an_unused_action(name):
    model = MODELS["mlp"] if name == "neural-lstd" else TWICE
    agent = AGENTS[name](spaces.Discrete(4), TWO, model=model, forgetting=0.01, seed=0)
    covariances = {k: v.copy() for k, v in agent._snapshot().items() if np.ndim(v) == 2}
    agent.fit(random_log(100_000, 1))
    compared = [key for key in covariances if key.endswith(("root", ".M"))]
    assert compared
    for key in compared:
        assert np.linalg.norm(agent._snapshot()[key]) <= 1.01 * np.linalg.norm(covariances[key])


@every_agent
@pytest.mark.parametrize("prior", [1e8, 1e-8])
def test_duplicate_features_and_extreme_priors(name, prior):
    known = {field.name for field in dataclasses.fields(AGENTS[name].settings_type)}
    settings = {k: v for k, v in {"prior": prior, "ridge": 1 / prior}.items() if k in known}
    model = MODELS["mlp"] if name == "neural-lstd" else TWICE
    agent = AGENTS[name](spaces.Discrete(4), TWO, model=model, gamma=0.9, seed=0, **settings)
    rows = 1_000_000 if prior > 1 and name in ("slstd-q", "ktd-q") else 20_000
    taught(agent, 300).fit(random_log(rows, 2))
    assert np.isfinite(agent.q_values([0, 1, 2, 3])).all()
    assert all((diagonal > 0).all() for diagonal in factors(agent))
    assert factors(agent) or name not in SECOND_ORDER


@every_agent
@pytest.mark.parametrize("space", [spaces.Discrete(4), BOX])
@pytest.mark.parametrize(("gamma", "unit"), [(0, 1e90), (1, 0), (1, 1e-200), (1, 1)])
def test_extreme_discounts_and_rewards_with_no_terminal_state(name, space, gamma, unit):
    warm_up = {"warmup": 30} if space is BOX else {}
    agent = AGENTS[name](space, TWO, gamma=gamma, seed=0, **warm_up)
    steps = [(s, a, unit * r, n, False) for s, a, r, n, *_ in random_steps(agent, 160)]
    feed(feed(agent, "observe", steps[:140]), "fit", steps[140:])
    assert np.isfinite(agent.q_values(steps[0][0])).all()


@every_agent
def test_assigning_to_a_setting_is_refused(name):
    agent = AGENTS[name](BOX, TWO)
    for setting in agent.settings.as_dict():
        with pytest.raises(AttributeError, match=setting):
            setattr(agent, setting, 0.5)


def test_a_subclass_may_use_a_setting_s_name():
    class Paid(AGENTS["slstd-q"]):
        def __init__(self, *spaces, pay=1.0, **arguments):
            super().__init__(*spaces, **arguments)
            self.bonus = pay

    assert copy.deepcopy(Paid(BOX, TWO, pay=7.0)).bonus == 7.0


def test_a_table_refuses_settings_even_if_all_are_given():
    settings = AGENTS["slstd-q"](BOX, TWO).settings.as_dict()
    with pytest.raises(ValueError, match="no use for"):
        AGENTS["slstd-q"](TWO, TWO, **settings)
