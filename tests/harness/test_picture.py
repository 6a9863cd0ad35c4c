import numpy as np
import pytest
from gymnasium import spaces
from samples import (
    ACTION_SPACES,
    CONTINUOUS_AGENTS,
    MIXED,
    MODELS,
    OBSERVATION_SPACES,
    as_log,
    random_steps,
    taught,
)

from slstd_agents import SLSTDQ, QLearning, models
from slstd_agents.harness.picture import draw_values


@pytest.fixture(scope="module")
def agent():
    return taught(SLSTDQ(MIXED, spaces.Discrete(3), model=MODELS["random"], seed=0), 600)


def panels(figure):
    return {axes.get_title(): axes for axes in figure.axes if axes.get_title()}


def test_each_pixel_shows_the_agent_at_that_observation(agent, tmp_path):
    options = {"ranges": [None, (1, 2)], "at": {"z": [0.5, 9], "a": 0}, "resolution": 5}
    figure = draw_values(agent, tmp_path / "a.png", dimensions=("obs['a']", 1), **options)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    shown = {title: axes.images[0].get_array() for title, axes in panels(figure).items()}
    assert panels(figure)["Value"].images[0].get_extent() == [-1.5, 1.5, 0.875, 2.125]
    for row, column in np.ndindex(5, 3):
        obs = {"z": [0.5, 1 + row / 4], "a": column - 1}
        best = agent.greedy_policy()(obs)
        assert shown["Greedy action"][row, column] == best
        assert shown["Value"][row, column] == pytest.approx(agent.q_values(obs)[best])
        assert shown["Uncertainty"][row, column] == pytest.approx(agent.q_std(obs)[best])


@pytest.mark.parametrize("kind", CONTINUOUS_AGENTS.values(), ids=CONTINUOUS_AGENTS)
@pytest.mark.usefixtures("short_fits")
def test_each_actuator_has_a_panel_beside_the_value(kind):
    # On random rewards a Planner would hand over to FittedQ, whose actions lie on a grid.
    settings = {"hand_over": False} if kind.kind == "planner" else {}
    agent = kind(MIXED, ACTION_SPACES["matrix"], seed=0, **settings)
    assert 0 < np.diff(panels(draw_values(agent, resolution=2))["Value"].get_xlim())[0] < 10
    agent.fit(as_log(random_steps(agent, 400))).notes["action_names"] = ["fan", "valve"]
    options = {"ranges": [(0, 1), (1, 2)], "at": {"z": [0, 0], "a": 1}, "resolution": 3}
    shown = {t: a.images[0].get_array() for t, a in panels(draw_values(agent, **options)).items()}
    policy = agent.greedy_policy()
    for row, column in np.ndindex(3, 3):
        obs = {"z": [column / 2, 1 + row / 2], "a": 1}
        drawn = [shown[f"Greedy action: {name}"][row, column] for name in ("fan", "valve")]
        assert drawn == pytest.approx(policy(obs).ravel())
        assert shown["Value"][row, column] == pytest.approx(agent.value(obs))
    limits = panels(draw_values(policy, resolution=2, dimensions=[0]))["Greedy action: fan"].dataLim
    assert limits.intervalx == pytest.approx(np.array(policy.reading_range)[:, 0])


def test_unbounded_ranges_come_from_the_data(agent):
    low, high = panels(draw_values(agent.greedy_policy()))["Value"].get_xlim()
    assert -4.5 < low < -2 and 2 < high < 4.5  # 600 standard normal numbers
    seen = [{"z": [100, 0], "a": 0}, {"z": [200, 1], "a": 0}]
    limits = panels(draw_values(agent, observations=seen))["Value"].get_xlim()
    assert limits == pytest.approx((100, 200), abs=1)


def test_a_grid_basis_gives_its_own_bounds():
    model = models.Linear(models.RBFGrid(low=10, high=20))
    agent = QLearning(spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2), model=model)
    shown = panels(draw_values(agent))
    assert list(shown) == ["Value", "Greedy action"]
    assert shown["Value"].get_ylim() == pytest.approx((10, 20), abs=0.1)


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_any_space_is_drawn_before_any_data(name):
    agent = SLSTDQ(OBSERVATION_SPACES[name], ACTION_SPACES["matrix"], model=MODELS["random"])
    for axes in panels(draw_values(agent, resolution=4)).values():
        assert 0 < np.diff(axes.get_xlim())[0] < 1000


def test_labels_are_text(agent, tmp_path):
    draw_values(agent, tmp_path / "a.svg", names=[r"$\oops{$", "b", "$_$"], resolution=2)
    assert r"$\oops{$" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimensions": (0, 3)}, "at most 2"),
        ({"dimensions": (1, 1)}, "two different"),
        ({"dimensions": ("obs[a]", 0)}, "Did you mean"),
        ({"ranges": [(1, 0), None]}, "low under high"),
        ({"ranges": (0, 1)}, r"must be \(low, high\)"),
        ({"at": [1, 2]}, "at must be a dict"),
        ({"names": ["a"]}, "expected 3"),
    ],
)
def test_mistakes_are_named(agent, options, message):
    with pytest.raises(ValueError, match=message):
        draw_values(agent, **options)
