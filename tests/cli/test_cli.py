import importlib.metadata
import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import gymnasium as gym
import imageio.v3 as iio
import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
import tank

from slstd_agents import AGENTS, QAgent, Transitions, evaluate, load, models
from slstd_agents.harness import playing, training
from slstd_agents.harness.video import record
from slstd_agents.papers import chain
from slstd_agents.rollout import progress

PENDULUM = "slstd/InvertedPendulum-v0"
TRAIN = "train Tank-v0 --eval-episodes 2 --eval-every 200 --out run"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_help_names_every_agent_and_loads_nothing_heavy():
    code = (
        "import sys; from slstd_agents.cli import app\n"
        "app(['train', '-h'], standalone_mode=False)\n"
        "assert not {'numba', 'pandas', 'matplotlib', 'scipy', 'joblib'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert all(name in shown.stdout for name in AGENTS)


def test_the_version_is_the_packages(slstd):
    assert slstd("--version") == f"slstd {importlib.metadata.version('slstd')}\n"


def test_train_leaves_what_the_python_call_learns(slstd):
    slstd(
        f"{TRAIN} --steps 6e2 --seed 3 --set gamma=0.9 --set model=fourier(4) --env-arg inflow=0.2"
    )
    env = gym.make("Tank-v0", inflow=0.2)
    model = models.Linear(models.Fourier(4))
    twin = AGENTS["fitted-q"](
        env.observation_space, env.action_space, gamma=0.9, model=model, seed=3
    ).learn(env, 600, eval_every=200, eval_episodes=2)

    probes = np.linspace(-1, 1, 9)[:, None]
    assert np.array_equal(load("run/agent.npz").q_values(probes), twin.q_values(probes))
    best = twin.history.best_policy
    assert np.array_equal(load("run/best_policy.npz").q_values(probes), best.q_values(probes))
    curve = pd.read_csv("run/curve.csv")
    assert curve.steps.tolist() == [200, 400, 600]
    assert np.allclose(curve.mean_return, [e.mean for e in twin.history.evaluations.values()])
    assert np.allclose(pd.read_csv("run/episodes.csv")["return"], twin.history.returns)
    recorded = json.loads(Path("run/settings.json").read_text())
    assert recorded["settings"]["gamma"] == 0.9 and recorded["env_args"] == ["inflow=0.2"]
    assert iio.imread("run/curve.png").ndim == 3


def test_results_are_replaced_only_on_request(slstd):
    slstd(f"{TRAIN} --steps 200 --env-arg size=(4,4)")
    before = contents("run")
    for options, cause in [
        ("", "already holds results"),
        ("--overwrite --set gama=1", "Did you mean 'gamma'"),
        ("--resume --seed 1", "seed 0, not 1"),
        ("--resume --agent ktd-q", "agent 'fitted-q', not 'ktd-q'"),
        ("--resume --set gamma=0.5", "gamma 0.99, not 0.5"),
        ("--resume --env-arg inflow=1", "not ['inflow=1', 'size=(4, 4)']"),
        ("--resume --steps 100", "already at 200"),
    ]:
        assert cause in slstd(f"{TRAIN} {options}", 1)
    for line in ("export run", "plot run", "play run --video"):
        assert "curve.png exists" in slstd(f"{line} run/curve.png", 1)
    assert "already holds results" in slstd("reproduce chain --out run", 1)
    assert contents("run") == before

    slstd(f"{TRAIN} --steps 400 --resume --set gamma=0.99")
    assert pd.read_csv("run/curve.csv").steps.tolist() == [200, 400]
    slstd(f"{TRAIN} --steps 100 --overwrite")
    assert load("run/agent.npz").steps == 100


def test_resuming_keeps_a_better_policy_from_before(slstd):
    slstd(f"{TRAIN} --steps 200")
    best = load("run/best_policy.npz")
    best.notes["best"]["mean_return"] = 1.0  # above any return of this env
    best.save("run/best_policy.npz")
    slstd(f"{TRAIN} --steps 400 --resume")
    assert load("run/best_policy.npz").notes["best"]["steps"] == 200


def test_a_schedule_for_epsilon_is_followed_and_resumed(slstd):
    line = "train CartPole-v1 --agent slstd-q --set 'epsilon=LinearDecay(1.0, 0.05, 500)'"
    saved = "runs/CartPole-v1_slstd-q_0/agent.npz"
    slstd(f"{line} --steps 100")
    assert load(saved).epsilon == pytest.approx(0.81)
    slstd(f"{line} --steps 400 --resume")
    assert load(saved).epsilon == pytest.approx(0.24)
    assert "steps=500" in slstd(f"{line.replace('500', '900')} --steps 600 --resume", 1)
    slstd("train CartPole-v1 --agent slstd-q --steps 600 --resume")
    assert (load(saved).steps, load(saved).epsilon) == (600, 0.05)


def test_resuming_drops_rows_that_are_ahead_of_the_agent_and_refuses_changed_ones(slstd):
    slstd(f"{TRAIN} --steps 200")
    shutil.copy("run/agent.npz", "earlier.npz")
    slstd(f"{TRAIN} --steps 400 --resume")
    expected = {name: contents("run")[name] for name in ("curve.csv", "episodes.csv")}
    shutil.copy("earlier.npz", "run/agent.npz")
    slstd(f"{TRAIN} --steps 400 --resume")
    assert expected.items() <= contents("run").items()
    assert pd.read_csv("run/episodes.csv").steps.tolist() == list(range(20, 401, 20))
    Path("run/curve.csv").write_text("steps;mean_return\n200;-1,5\n")
    assert "curve.csv has been changed" in slstd(f"{TRAIN} --steps 600 --resume", 1)


def test_resuming_goes_on_to_the_runs_own_total(slstd):
    slstd(f"{TRAIN} --steps 250 --env-arg fail_at=150", 1)
    slstd("train Tank-v0 --out run --resume")
    assert load("run/agent.npz").steps == 250


def test_with_no_tests_the_env_is_made_once_and_only_trained_on(slstd, monkeypatch):
    made, make = [], gym.make
    monkeypatch.setattr(gym, "make", lambda *a, **k: made.append(make(*a, **k)) or made[-1])
    slstd("train tank:Tank --steps 50 --eval-episodes 0 --out run")
    assert [env.unwrapped.steps for env in made] == [50]
    slstd("train tank:Tank --steps 60 --resume --out run")
    assert [env.unwrapped.steps for env in made] == [50, 10]


def test_a_log_file_shows_progress_before_the_end(slstd, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    assert " 1/50" in slstd(f"{TRAIN} --steps 50")


def test_a_run_is_saved_as_it_goes(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(
        tank.Tank,
        "step",
        lambda env, action, step=tank.Tank.step: (
            saved.extend(load(path).steps for path in tmp_path.glob("agent.npz"))
            or step(env, action)
        ),
    )
    training.train("Tank-v0", steps=4, out=tmp_path, eval_every=9, eval_episodes=1, progress=False)
    assert saved[:3] == [1, 2, 3]


def test_an_error_in_the_env_shows_its_place_and_keeps_the_work(slstd):
    printed = slstd(f"{TRAIN} --env-arg fail_at=150", 1)
    assert "the valve is stuck" in printed and "tank.py, line" in printed
    assert load("run/agent.npz").steps == 149


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("trian Tank-v0", 2, "No such command 'trian'"),
        ("train cartpole", 1, "Did you mean: `CartPole`"),
        ("train nowhere:Tank-v0", 1, "No module named 'nowhere'"),
        ("train Tank-v0 --agent fited", 1, "Did you mean 'fitted-q'"),
        ("train Tank-v0 --agent [/bold]", 1, "no agent '[/bold]'"),
        ("train Tank-v0 --agent dqn", 1, "no agent 'dqn'"),
        ("train Tank-v0 --set gamma=2", 1, "at most 1"),
        ("train Tank-v0 --set model=Furier", 1, "Did you mean 'Fourier'"),
        ("train Tank-v0 --set model=MLP(hiden=3)", 1, "Did you mean 'hidden'"),
        ("train Tank-v0 --env-arg inflw=1", 1, "unexpected keyword argument 'inflw'"),
        ("train tank:Tnak", 1, "`Tnak` doesn't exist"),
        ("train Tank-v0 --env-arg render_mode=human", 1, "slstd play"),
        ("train Tank-v0 --steps 0", 2, "at least 1"),
        ("train Tank-v0 --steps 1.5", 2, "whole number"),
        ("train Tank-v0 --resume", 1, "no run to resume"),
        ("reproduce chain --jobs 2", 1, "chain has no option 'jobs'"),
        ("fit missing.csv", 1, "missing.csv: No such file"),
        ("play missing.npz", 1, "missing.npz: No such file"),
        ("compare Tank-v0 fitted-q fitted-q", 1, "two agents"),
        ("compare Tank-v0 fitted-q(gama=1)", 1, "Did you mean 'gamma'"),
        ("compare Pendulum-v1 dqn", 1, "needs Discrete actions"),
        ("compare Tank-v0 fitted-q sac", 1, "sac needs a Box of float actions"),
        ("compare Tank-v0 fitted-q actor-critic", 1, "actor-critic: expected continuous actions"),
        ("train Tank-v0 --agent actor-critic", 1, "continuous actions, in a Box"),
        ("train Pendulum-v1 --agent planner --set model=Raw", 1, "Planner has no setting 'model'"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(slstd, line, status, cause):
    printed = slstd(line, status)
    assert cause in printed and "traceback" not in printed.lower()
    assert not contents(".")


@pytest.mark.parametrize("name", [*AGENTS, "Fourier"])
def test_settings_are_listed(slstd, name):
    assert name in slstd("settings")
    assert ("order" if name == "Fourier" else "gamma") in (listed := slstd(f"settings {name}"))
    if name in AGENTS:
        assert all(f"\n{field.name} " in listed for field in fields(AGENTS[name].settings_type))
        assert ("\nmodel=" in listed) == issubclass(AGENTS[name], QAgent)


def test_a_file_cannot_have_a_module_imported(slstd):
    slstd(f"{TRAIN} --steps 100")
    Path("planted.py").write_text("open('imported', 'w').close()")
    agent = load("run/agent.npz")
    agent.notes["env_id"] = "planted:Tank-v0"
    agent.save("shared.npz")
    for line in ("play shared.npz", "play shared.npz --video a.gif", "evaluate shared.npz"):
        assert "would import and run a module" in slstd(line, 1)
    assert not Path("imported").exists()
    slstd("evaluate shared.npz --episodes 1 --env planted:Tank-v0")
    assert Path("imported").exists()


@pytest.mark.parametrize("env_id", ["mine:Tank", "sub/yours.py:Tank", "sub/hers:Tank"])
def test_an_env_from_the_users_folder(slstd, env_id):
    Path("sub").mkdir()
    shutil.copy(tank.__file__, env_id.split(":")[0].removesuffix(".py") + ".py")
    slstd(f"train {env_id} --steps 40 --env-arg max_episode_steps=5")
    assert "mean length 5.0" in slstd(f"evaluate runs/Tank_fitted-q_0 --env {env_id}")


def test_fit_report_and_exported_controller(slstd):
    log = Transitions.collect(gym.make(PENDULUM), episodes=100, seed=0)
    states = dict(zip(["angle", "rate"], log.observations.T, strict=True))
    states |= zip(["next angle", "next rate"], log.next_observations.T, strict=True)
    table = pd.DataFrame({**states, "force": 50 * (log.actions - 1), "score": log.rewards})
    table.assign(fell=log.terminated).to_csv("rig.csv", sep=";", decimal=",", index=False)

    assert "no action column. Name it with the `action` option" in slstd("fit rig.csv", 1)
    columns = "--action force --reward score --terminated fell --observations angle,rate"
    assert "Discrete(3)" in slstd(f"fit rig.csv {columns} --env {PENDULUM}", 1)
    printed = slstd(f"fit rig.csv {columns} --out run")
    agent = load("run/agent.npz")
    assert "0 = -50, 1 = 0, 2 = 50" in printed and agent.notes["action_levels"] == [-50, 0, 50]
    assert "  converged" in printed and "little data" not in printed
    starts = log.observations[np.roll(log.terminated, 1)]
    assert f"{agent.q_values(starts).max(axis=1).mean():.4g} at the episodes' starts" in printed
    assert evaluate(agent, PENDULUM, episodes=2, seed=0).lengths.mean() > 500

    assert "own guess" in printed
    assert "0 = -50" in slstd(f"evaluate run --env {PENDULUM} --episodes 1")
    slstd("plot run --x rate --y angle")
    assert iio.imread("run/values.png").ndim == 3
    assert "0 = -50" in slstd("export run controller.py")
    act = runpy.run_path("controller.py")["act"]
    assert [act(obs) for obs in starts.tolist()] == agent.predict(starts)[0].tolist()


def test_export_takes_a_precision(slstd):
    slstd(f"{TRAIN} --steps 20")
    for precision in ("double", "single"):
        slstd(f"export run/agent.npz {precision}.h --name tank --precision {precision}")
        policy = load("run/agent.npz").greedy_policy()
        policy.export("expected.h", name="tank", precision=precision)
        assert Path(f"{precision}.h").read_text() == Path("expected.h").read_text()
    assert "export to a .h file" in slstd("export run a.py --precision single", 1)


def test_named_actions_are_not_taken_for_an_envs_own(slstd):
    Path("log.csv").write_text("x,next_x,action,reward,terminated\n0,1,up,0,0\n1,0,down,1,0\n")
    assert "actions are names" in slstd("fit log.csv --env FrozenLake-v1", 1)


def test_fit_minimises_the_cost_of_one_recording(slstd):
    pushes = np.random.default_rng(0).choice([-0.1, 0.1], 500)
    level = np.sin(np.cumsum(pushes))
    pd.DataFrame({"level": level, "u": pushes, "cost": pushes > 0}).to_csv("rig.csv", index=False)
    assert "`episode=False`" in slstd("fit rig.csv --cost cost", 1)
    slstd("fit rig.csv --cost cost --episode False --step False")
    slstd("fit rig.csv --cost cost --episode none --step none --set gamma=0.5 --out run")
    assert not load("run/agent.npz").predict(level[:, None])[0].any()


def test_an_error_leaves_a_logs_own_names_as_they_are(slstd):
    Path("log.csv").write_text("x,next_x,`action`,reward\n0,1,0,0\n")
    assert "'`cost`'" in slstd("fit log.csv --cost `cost`", 1)


def test_fit_lists_only_the_most_taken_of_many_actions(slstd):
    actions = np.arange(400) % 40
    Transitions([0] * 400, actions, actions == 37, [0] * 400, [1] * 400).to_csv("log.csv")
    rows = [line.split() for line in slstd("fit log.csv").splitlines() if "% of states" in line]
    assert len(rows) == 25 and rows[-1][:3] == ["37", "10", "100%"]


def test_fit_names_actions_with_little_data(slstd):
    taken = iter([1] * 5 + [0] * 295)
    log = Transitions.collect(gym.make("FrozenLake-v1"), lambda _: next(taken), steps=300, seed=0)
    log.to_csv("log.csv")
    lines = slstd("fit log.csv --env FrozenLake-v1").splitlines()
    remarks = {line[0]: line.partition("states")[2].strip() for line in lines if "% of" in line}
    assert remarks == {"0": "", "1": "little data", "2": "no data", "3": "no data"}


@pytest.mark.parametrize("suffix", ["gif", "mp4"])
def test_a_video_has_every_frame(tmp_path, suffix):
    env, path = gym.make("Tank-v0", render_mode="rgb_array"), tmp_path / f"it's [a].{suffix}"
    assert len(record(lambda _: 0, env, path, steps=30, seed=0)) == 30
    reader = imageio_ffmpeg.read_frames(str(path))
    assert next(reader)["fps"] == 25
    shades = [frame[0] for frame in reader]
    shown = [*range(21), *range(20, 31)]  # each episode opens with a frame of its own
    assert np.allclose(shades, [20 * (step % 12) for step in shown], atol=6)
    assert list(tmp_path.iterdir()) == [path]


def test_frames_may_have_an_alpha_channel(tmp_path, monkeypatch):
    monkeypatch.setattr(tank.Tank, "render", lambda _: np.full((8, 8, 4), 200, np.uint8))
    env = gym.make("Tank-v0", render_mode="rgb_array", disable_env_checker=True)
    record(lambda _: 0, env, tmp_path / "a.gif", steps=2)
    assert np.allclose(iio.imread(tmp_path / "a.gif")[..., :3], 200, atol=2)


@pytest.mark.parametrize(
    "frames", [[np.zeros((8, 8, 3))], [np.zeros((n, 8, 3), "u1") for n in (8, 6)]]
)
def test_a_wrong_frame_is_refused(tmp_path, monkeypatch, frames):
    remaining = iter(frames)
    monkeypatch.setattr(tank.Tank, "render", lambda _: next(remaining))
    env = gym.make("Tank-v0", render_mode="rgb_array", disable_env_checker=True)
    with pytest.raises(ValueError, match="expected uint8 of shape"):
        record(lambda _: 0, env, tmp_path / "a.mp4", steps=2)
    assert not list(tmp_path.iterdir())


def test_play_with_no_display(slstd, monkeypatch):
    slstd(f"train {PENDULUM} --steps 20 --eval-every 20 --out run")
    slstd("play run/agent.npz --video run.gif --steps 3")
    assert iio.imread("run.gif").shape == (4, 368, 640, 3)
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    if sys.platform == "linux":
        assert "--video" in slstd("play run --steps 1", 1)


def test_an_env_that_is_a_wrapper_is_filmed(slstd):
    Path("wrapped.py").write_text(
        "import gymnasium as gym\n"
        "class Cart(gym.Wrapper):\n"
        "    def __init__(self, render_mode=None):\n"
        "        super().__init__(gym.make('CartPole-v1', render_mode=render_mode))\n"
    )
    slstd("train wrapped:Cart --steps 20 --eval-episodes 0 --out run")
    assert "3 steps, reward 3" in slstd("play run --env wrapped:Cart --video a.gif --steps 3")


def test_arrow_keys_shove_and_escape_closes(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    keys, seen = iter([pygame.K_LEFT, pygame.K_a, pygame.K_RIGHT, pygame.K_ESCAPE]), []

    def idle(obs):
        seen.append(obs)
        pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=next(keys)))
        return 1

    with gym.make(PENDULUM, render_mode="human") as env:
        assert not list(playing.watch(idle, env, seed=0))
    twin = gym.make(PENDULUM)
    expected = [twin.reset(seed=0)[0]]
    for direction in (-1, 0, 1):
        twin.unwrapped.shove(direction * playing.SHOVE)
        expected.append(twin.step(1)[0])
    assert np.array_equal(seen, expected)


def test_reproduce_passes_its_options_on(slstd):
    slstd("reproduce chain --trials 2 --seed 5")
    written = pd.read_csv("runs/chain/results.csv").query("agent == 'td'").error
    expected = chain.run_trials({"td": chain.METHODS["td"]}, 2, 5)["td"]
    assert written.tolist() == pytest.approx(expected.ravel())
