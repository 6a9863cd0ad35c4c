"""Users' own update rules, exploration rules, schedules and agents, built from public names."""

import copy
import re
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from samples import MODELS, Q_AGENTS, state
from scripted import follow, log_of, trajectory

from slstd_agents import AGENTS, KTDQ, SLSTDQ, Agent, QLearning, evaluate, load, models, setting
from slstd_agents.exploration import Exploration, LinearDecay, Schedule
from slstd_agents.rules import KTDRule, SLSTDRule, UpdateRule
from slstd_agents.testing import check_agent

BOX, THREE = spaces.Box(-2, 2, (2,)), spaces.Discrete(3)
GUIDE = Path(__file__).parents[2] / "docs" / "extending.md"
every_agent = pytest.mark.parametrize("kind", Q_AGENTS.values(), ids=Q_AGENTS)


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """The guide's sLSTD(λ)."""
    code = re.search(r"```python\n(.*?)\nenv = ", GUIDE.read_text(), re.DOTALL)[1]
    (path := tmp_path_factory.mktemp("guide") / "traced.py").write_text(code)
    return runpy.run_path(str(path))["SLSTDLambda"]


def values_after(agent, steps):
    follow(agent, steps)
    return agent.q_values([step[0] for step in steps[:5]])


@pytest.mark.parametrize("model", [None, MODELS["mlp"]], ids=["kernel", "network"])
def test_the_guides_rule_without_its_trace_is_slstd(traced, model):
    ours, theirs = (
        k(BOX, THREE, model=model, seed=0, **s) for k, s in [(SLSTDQ, {}), (traced, {"lam": 0})]
    )
    steps = trajectory(ours, 450, 0, time_limits=True)
    np.testing.assert_allclose(values_after(theirs, steps), values_after(ours, steps), rtol=1e-6)


@pytest.mark.parametrize("way", ["in order", "interleaved", "shuffled log"])
def test_the_guides_rule_on_one_action_is_lstd_lambda(traced, way):
    plain = traced.settings_type(lam=0.7, prior=0.2).as_dict()
    agent = traced(BOX, spaces.Discrete(1), model=MODELS["raw"], gamma=0.9, seed=0, **plain)
    walks = [trajectory(agent, 40, seed, time_limits=True) for seed in range(3)]
    matrix, target = np.eye(3) / 0.2, np.zeros(3)
    for walk in walks:
        trace = np.zeros(3)
        for obs, _, reward, next_obs, terminated, truncated in walk:
            now, after = np.append(1, obs), np.append(1, next_obs) * (not terminated)
            trace = 0.9 * 0.7 * trace + now
            matrix, target = matrix + np.outer(trace, now - 0.9 * after), target + trace * reward
            trace *= not (terminated or truncated)
    steps = [
        s for group in (zip(*walks, strict=True) if way == "interleaved" else walks) for s in group
    ]
    if way == "shuffled log":
        agent.fit(log_of(steps)[np.random.default_rng(0).permutation(len(steps))])
    else:
        follow(agent, steps)
    np.testing.assert_allclose(agent.theta, np.linalg.solve(matrix, target), rtol=1e-8)


def test_the_guides_rule_learns_cartpole(traced):
    env = gym.make("CartPole-v1")
    agent = traced(env.observation_space, env.action_space, seed=0).learn(env, 8_000)
    assert evaluate(agent, env, episodes=5, seed=0).mean > 300


class Counting(UpdateRule):
    class Settings(UpdateRule.Settings):
        prior: float = setting(0.5, "a name that the parent's tuned defaults also have")

    def start(self):
        self.count, self.total, self.visits = 0, 0, np.zeros(3, int)

    def update(self, transition):
        self.count, self.total = self.count + 1, self.total + transition.reward
        self.visits[transition.action] += 1
        slope = self.gradient(transition.features, transition.action)
        self.theta = self.theta + 0.2 * self.td_error(transition) * slope / (slope @ slope)


class Counter(SLSTDQ):
    rule = Counting


def test_a_rule_from_nothing_is_a_whole_agent_on_every_kind_of_space():
    assert len(check_agent(Counter)) == len(check_agent(QLearning))


def test_a_rules_own_state_and_defaults_are_kept(tmp_path):
    agent = Counter(spaces.Discrete(4), THREE, scale_rewards=False, seed=0)
    steps = trajectory(agent, 50, 0)
    follow(agent, steps)
    agent.save(tmp_path / "agent")
    loaded = load(tmp_path / "agent")
    rule = loaded.update_rule
    assert (type(loaded), loaded.settings.prior, loaded.settings.warmup) == (Counter, 0.5, 300)
    assert (rule.count, type(rule.count)) == (50, int)
    assert rule.total == pytest.approx(sum(step[2] for step in steps))
    assert rule.visits.tolist() == np.bincount([step[1] for step in steps]).tolist()


def test_a_rule_can_hand_changed_transitions_to_a_built_in_one():
    class Doubling(KTDRule):
        def update(self, transition):
            super().update(transition._replace(reward=2 * transition.reward))

    class Doubler(KTDQ, kind="doubler"):
        rule = Doubling

    options = {"model": MODELS["raw"], "seed": 0, **KTDQ.settings_type().as_dict()}
    ours, theirs = KTDQ(BOX, THREE, **options), Doubler(BOX, THREE, **options)
    steps = trajectory(ours, 60, 0)
    doubled = [(obs, action, 2 * reward, *rest) for obs, action, reward, *rest in steps]
    np.testing.assert_allclose(values_after(theirs, steps), values_after(ours, doubled), rtol=1e-9)


@pytest.mark.parametrize(
    ("update", "error", "message"),
    [
        (lambda rule, _: 1 / 0, ZeroDivisionError, "division"),
        (lambda rule, _: rule.theta.fill(np.nan), FloatingPointError, "diverged"),
        (lambda rule, _: setattr(rule, "extra", 1) or 1 / 0, ZeroDivisionError, "division"),
        (lambda rule, _: rule.theta + 1, TypeError, "return nothing"),
        (lambda rule, _: rule.values([1.0]), ValueError, r"shape \(1,\); expected \(3,\)"),
        (lambda rule, step: rule.gradient(step.features, 3), ValueError, "at most 2"),
        (lambda rule, step: rule.td_error(step._replace(action=-1)), ValueError, "action must"),
    ],
)
def test_a_rules_mistake_is_reported_and_changes_nothing(update, error, message):
    faulty = type("Faulty", (QLearning,), {"rule": type("Rule", (UpdateRule,), {"update": update})})
    agent = faulty(BOX, THREE, model=MODELS["raw"], scale_rewards=False, seed=0)
    before = state(agent)
    with pytest.raises(error, match=message):
        agent.observe([0, 1], 0, 1.0, [1, 0], False)
    assert state(agent) == before


class Remembering(UpdateRule):
    """Written with NumPy's usual habits: names for old arrays, and numbers that become arrays."""

    def start(self):
        self.earlier, self.moved, self.best = self.theta, 0.0, -np.inf

    def update(self, transition):
        self.earlier = self.theta
        self.theta = self.theta + transition.reward
        self.moved = self.moved + (self.theta - self.earlier)

    def rescale(self, factor):
        self.moved = factor * self.moved

    def covariance(self):
        return 4 * np.eye(len(self.theta))


class Rememberer(QLearning):
    rule = Remembering


def test_a_rules_arrays_behave_as_in_numpy_and_follow_the_units(tmp_path):
    agent = Rememberer(spaces.Discrete(2), THREE, optimistic=False, average_steps=1, seed=0)
    for reward in (1.0, 1.0, 8.0):
        agent.observe(0, 0, reward, 1, False)
    agent.save(tmp_path / "agent")
    rule = load(tmp_path / "agent").update_rule
    assert rule.theta.tolist() == rule.moved.tolist() == [10 / 8] * 6
    assert (rule.earlier.tolist(), rule.best) == ([2 / 8] * 6, -np.inf)
    assert agent.features(1).tolist() == [0, 1] and agent.q_std(0).tolist() == [8 * 2] * 3


def test_a_failure_while_the_warm_up_is_learned_loses_no_rows():
    class Flaky(Counting):
        def update(self, transition):
            super().update(transition)
            assert not (fails and self.count == fails)

    agent = type("Flaker", (SLSTDQ,), {"rule": Flaky})(BOX, THREE, warmup=30, seed=0)
    steps, fails = trajectory(agent, 50, 0), False
    follow(agent, steps[:29])
    before, fails = state(agent), 2
    with pytest.raises(AssertionError):
        agent.observe(*steps[29])
    assert state(agent) == before
    fails = 20
    with pytest.raises(AssertionError):
        follow(agent, steps[29:])
    assert agent.update_rule.count == 19 and agent.steps > 30
    fails = False
    follow(agent, steps[agent.steps :])
    assert agent.update_rule.count == 50


def test_a_rule_from_a_mixin_is_saved_under_its_own_kind():
    mixed = type("Mixed", (type("Mixin", (), {"rule": Counting}), SLSTDQ), {})
    assert mixed.kind == "Mixed" and mixed(BOX, THREE).settings.prior == 0.5


def set_later():
    late = type("Late", (SLSTDQ,), {})
    late.rule = Counting
    late(BOX, THREE)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: type("A", (AGENTS["fitted-q"],), {"rule": Counting}), "only a one-pass agent"),
        (lambda: type("A", (SLSTDRule,), {"noise_variance": print}), "define update too"),
        (lambda: type("A", (UpdateRule,), {"Settings": object}), "must subclass"),
        (lambda: type("A", (SLSTDQ,), {}, kind="ktd-q"), "its own kind 'ktd-q'"),
        (lambda: Counter(spaces.Discrete(2), THREE, model=models.Table()), r"Linear\(Raw"),
        (set_later, "in the body of the class"),
    ],
)
def test_a_rule_that_would_be_ignored_is_refused(declare, message):
    with pytest.raises(TypeError, match=message):
        declare()


def test_state_that_could_not_be_saved_is_refused():
    rule = type("Rule", (SLSTDRule,), {"start": lambda self: setattr(self, "seen", set())})
    with pytest.raises(TypeError, match="cannot save seen"):
        type("Listing", (SLSTDQ,), {"rule": rule})(BOX, THREE)


@every_agent
def test_a_schedule_sets_how_often_actions_are_random(kind):
    bonus = {"bonus": 0} if hasattr(kind.settings_type, "bonus") else {}
    agent = kind(BOX, THREE, epsilon=LinearDecay(1, 0, 1_000), seed=0, **bonus)
    for expected in (0.5, 0.0):
        for step in range(500):
            agent.observe([0, 0], step % 3, float(step % 3 == 0), [0, 0], True)
        wrong = np.mean([agent.act([0, 0]) != 0 for _ in range(2_000)])
        assert agent.epsilon == expected and wrong == pytest.approx(expected * 2 / 3, abs=0.03)


class Worst(Exploration):
    noise: float = setting(0.1, "added to the values")

    def __call__(self, agent, obs, allowed, rng):
        values = agent.q_values(obs) + self.noise * rng.normal(size=len(allowed))
        return np.where(allowed, values, np.inf).argmin()


@every_agent
def test_an_exploration_rule_chooses_and_resumes_exactly(kind, tmp_path):
    agent = kind(spaces.Discrete(2), THREE, exploration=Worst(0.01), seed=0)
    for step in range(90):
        agent.observe(0, step % 3, float(step % 3 == 2) - (step % 3 == 1), 0, True)
    assert (agent.act(0), agent.act(0, mask=[1, 0, 1]), agent.greedy_policy()(0)) == (1, 0, 2)
    agent.save(tmp_path / "agent")
    ours, theirs = ([each.act(1) for _ in range(30)] for each in (agent, load(tmp_path / "agent")))
    assert ours == theirs and set(ours) == {0, 1, 2}


def test_a_plain_function_is_passed_again(tmp_path):
    def halfway(steps):
        return 0.5

    QLearning(BOX, THREE, epsilon=halfway).save(path := tmp_path / "agent")
    with pytest.raises(ValueError, match=r"'halfway'.*load\(path, epsilon=function\)"):
        load(path)
    assert load(path, epsilon=halfway).epsilon == 0.5
    with pytest.raises(ValueError, match="settings cannot change"):
        load(path, epsilon=halfway, gamma=0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": lambda steps: 2}, "epsilon at step 0 must be .* at most 1"),
        ({"epsilon": LinearDecay}, r"write LinearDecay\(\)"),
        ({"exploration": "softmax"}, "None or something to call"),
        ({"exploration": lambda *_: 3}, "result must be .* at most 2"),
        ({"exploration": lambda *_: 0}, "action 0, which the mask forbids"),
    ],
)
def test_a_mistaken_schedule_or_exploration_rule_is_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        QLearning(BOX, THREE, **settings).act([0, 0], mask=[0, 1, 1])


def test_a_class_cannot_take_a_built_in_ones_place_in_files():
    with pytest.raises(TypeError, match="its own LinearDecay"):
        type("LinearDecay", (Schedule,), {})


def test_a_basis_can_be_called():
    features = models.feature_map(models.Fourier(2), spaces.Box(0, 4, (1,)))
    np.testing.assert_allclose(features([1.0]), np.cos(np.pi * np.arange(3) / 4), atol=1e-12)
    assert features([[1.0], [2.0]]).shape == (2, 3)
    with pytest.raises(ValueError, match="pass a batch of observations"):
        models.feature_map(models.Nystroem(), BOX)


@pytest.mark.parametrize("name", ["slstd-q", "ktd-q", "fitted-q", "lspi"])
@pytest.mark.parametrize("steps", [50, 400])
def test_parameters_and_covariance_give_the_values_and_their_uncertainty(name, steps):
    agent, obs = AGENTS[name](BOX, THREE, seed=0), [0.3, -0.2]
    follow(agent, [(o, a, 7 * r, *rest) for o, a, r, *rest in trajectory(agent, steps, 0)])
    slopes = np.kron(np.eye(3), agent.features(obs))
    np.testing.assert_allclose(agent.units.to_rewards(slopes @ agent.theta), agent.q_values(obs))
    deviations = agent.units.reward_scale * np.sqrt(np.diag(slopes @ agent.covariance @ slopes.T))
    np.testing.assert_allclose(deviations, agent.q_std(obs), rtol=1e-4)


def test_the_covariance_of_a_linear_regression_is_the_exact_posterior():
    plain = SLSTDQ.settings_type(prior=2.0).as_dict()
    agent = SLSTDQ(BOX, spaces.Discrete(1), model=models.Linear(models.Raw()), **plain)
    seen = np.random.default_rng(0).normal(size=(30, 2))
    for obs in seen:
        agent.observe(obs, 0, 1.0, obs, True)
    np.testing.assert_allclose(agent.covariance, np.linalg.inv(np.eye(2) / 2 + seen.T @ seen))


class Proportional(Agent):
    """Unbounded continuous actions, which no grid could hold."""

    def __init__(self, *spaces, **settings):
        self.rewards = []
        super().__init__(*spaces, **settings)
        self.total, self.rng, self._cache = np.zeros(2), np.random.default_rng(0), set()

    def act(self, obs, *, mask=None):
        return -0.5 * np.asarray(obs)

    def observe(
        self, obs, action, reward, next_obs, terminated, truncated=False, *, next_mask=None
    ):
        self.steps += 1
        self.rewards.append((float(reward), self.rng.random()))
        self.total += reward

    def fit(self, transitions):
        return self

    def greedy_policy(self):
        return self.act


class Integrator(gym.Env):
    observation_space = action_space = spaces.Box(-np.inf, np.inf, (40,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.x = np.ones(40)
        return self.x, {}

    def step(self, action):
        self.x = self.x + action
        return self.x, -self.x[0], False, self.x[0] < 0.2, {}


def test_an_agent_needs_no_finite_set_of_actions(tmp_path):
    agent = Proportional(Integrator.observation_space, Integrator.action_space, seed=0)
    agent.learn(Integrator(), 6, eval_every=3, eval_episodes=1)
    assert agent.history.returns == [-0.875] * 2 and agent.history.evaluations[6].mean == -0.875
    agent.save(tmp_path / "agent")
    twins, draw = [copy.deepcopy(agent), load(tmp_path / "agent")], agent.rng.random()
    for twin in twins:
        assert (twin.steps, twin.rewards, twin.rng.random()) == (6, agent.rewards, draw)
        assert twin.total.tolist() == [-1.75, -1.75]
