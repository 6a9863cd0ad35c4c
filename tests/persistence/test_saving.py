"""Saved files: resuming, failures while writing, and files that cannot be opened."""

import json
import os
import pickle
import shutil
import signal
import stat
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from samples import MIXED, MODELS, Q_AGENTS, rewrite, run_python, state, taught

import slstd_agents
from slstd_agents import AGENTS, SLSTDQ, QLearning, load, models

BOX, TWO = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)


def play(agent, env, obs, steps):
    """Returns the last observation and the actions taken."""
    actions = []
    for _ in range(steps):
        actions.append(agent.act(obs))
        next_obs, reward, terminated, truncated, _ = env.step(actions[-1])
        agent.observe(obs, actions[-1], reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs
    return obs, actions


def spans_for(agent):
    return (61, 49) if agent.kind == "planner" else (1011, 289)


def go_on(folder, part):
    for path in Path(folder).glob("*.npz"):
        agent, (env, obs, actions) = load(path), pickle.loads(path.with_suffix(".env").read_bytes())
        obs, more = play(agent, env, obs, spans_for(agent)[part])
        agent.save(path)
        path.with_suffix(".env").write_bytes(pickle.dumps((env, obs, actions + more)))


def test_a_run_goes_on_in_a_new_process_twice_over(tmp_path):
    unbroken = {}
    for name, agent_type in AGENTS.items():
        for env_id in ("CartPole-v1", "FrozenLake-v1") if name in Q_AGENTS else ["Pendulum-v1"]:
            env, path = gym.make(env_id), tmp_path / f"{name}-{env_id}.npz"
            agent = agent_type(env.observation_space, env.action_space, seed=1)
            obs, actions = play(agent, env, env.reset(seed=1)[0], 57)
            agent.save(path)
            path.with_suffix(".env").write_bytes(pickle.dumps((env, obs, actions)))
            unbroken[path] = agent, actions + play(agent, env, obs, sum(spans_for(agent)))[1]
    for part in (0, 1):
        done = run_python(f"import test_saving; test_saving.go_on(sys.argv[1], {part})", tmp_path)
        assert done.returncode == 0, done.stderr
    for path, (agent, actions) in unbroken.items():
        taken = pickle.loads(path.with_suffix(".env").read_bytes())[2]
        assert np.array_equal(taken, actions), path.name
        assert state(load(path)) == state(agent), path.name


@pytest.fixture
def saved(tmp_path):
    taught(SLSTDQ(MIXED, TWO, model=MODELS["random"], seed=0), 5).save(tmp_path / "agent.npz")
    return tmp_path / "agent.npz"


@pytest.mark.parametrize("killed", [True, False])
def test_a_failed_save_leaves_the_earlier_file(saved, killed):
    """Past a limit on file size the system kills a process, or else fails its writes."""
    before = saved.read_bytes()
    done = run_python(
        f"""
        import resource, signal, slstd_agents
        agent = slstd_agents.load(sys.argv[1])
        agent.notes["new"] = True
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        agent.save(sys.argv[1])
        """,
        saved,
    )
    assert saved.read_bytes() == before
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert f"File too large: '{saved}'" in done.stderr
        assert list(saved.parent.iterdir()) == [saved]


def test_what_could_not_be_loaded_is_not_saved(saved):
    before, agent = saved.read_bytes(), load(saved)
    agent.notes["env"] = object()
    with pytest.raises(TypeError, match="cannot hold <object"):
        agent.save(saved)
    policy = load(saved).greedy_policy()
    policy.solution().theta[0] = np.nan
    with pytest.raises(ValueError, match="'theta' is not finite"):
        policy.save(saved)
    with pytest.raises(ValueError, match="keys are text"):
        QLearning(spaces.Dict({0.5: BOX}), TWO).save(saved)
    assert saved.read_bytes() == before


def test_saving_keeps_permissions_and_links_and_replaces_only_files(saved, monkeypatch):
    agent, link, pipe = load(saved), saved.with_name("link"), saved.with_name("pipe")
    saved.chmod(0o600)
    link.symlink_to(saved)
    agent.notes = {"steps": np.int64(3), "log": Path("a.csv")}
    agent.save(link)
    assert link.is_symlink() and stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert load(saved).notes == {"steps": 3, "log": "a.csv"}
    os.mkfifo(pipe)
    for path, cause in ((pipe, "pipe"), (saved.parent, "folder")):
        with pytest.raises(OSError, match=f"cannot write {path}: .* {cause}"):
            agent.save(path)
    monkeypatch.setenv("HOME", str(saved.parent))
    agent.save("~/new/agent")
    assert state(load("~/new/agent")) == state(load(saved.parent / "new" / "agent"))


def test_numpy_alone_reads_the_file(saved):
    with np.load(saved, allow_pickle=False) as file:
        header, arrays = json.loads(file["header"].tobytes()), dict(file)
    assert (header["format"], header["version"], header["kind"]) == ("slstd", 2, "slstd-q")
    assert arrays["steps"] == 5


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path.with_name("ran"),)


def zip_of_text(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", "{}")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(load(path).learner.function.compiled.phases.tobytes())] ^= 1
    path.write_bytes(content)


def claim_a_huge_array(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("header.npy", "w") as file:
        shape = {"descr": "|u1", "fortran_order": False, "shape": (10**13,)}
        np.lib.format.write_array_header_1_0(file, shape)


def ask_for_features(count):
    return lambda p: rewrite(p, lambda h: h["arguments"]["model"]["features"].update(count=count))


DAMAGE = {
    "empty": (lambda p: p.write_bytes(b""), "cut off"),
    "cut off": (lambda p: p.write_bytes(p.read_bytes()[:-30]), "cut off"),
    "pickle": (lambda p: p.write_bytes(pickle.dumps(Payload(p))), "not a file saved by slstd"),
    "pickle within": (lambda p: rewrite(p, steps=np.array(Payload(p))), "not made of numbers"),
    "other arrays": (lambda p: np.savez(p, header=[1, 2]), "not a file saved by slstd"),
    "other zip": (zip_of_text, "not a file saved by slstd"),
    "compressed": (lambda p: np.savez_compressed(p, header=np.zeros(9)), "compressed"),
    "newer": (lambda p: rewrite(p, lambda h: h.update(version=3)), "version 3.*newer slstd"),
    "new kind": (lambda p: rewrite(p, lambda h: h.update(kind="os.system")), "does not have"),
    "no notes": (lambda p: rewrite(p, lambda h: h.pop("notes")), "damaged.*notes"),
    "one bit": (flip_a_bit, "CRC"),
    "lost array": (lambda p: rewrite(p, random=None), "'random' is missing"),
    "short array": (lambda p: rewrite(p, random=np.arange(3)), r"\(3,\); expected .*\(625,\)"),
    "nan": (lambda p: rewrite(p, draw=np.nan), "'draw' is not finite"),
    "huge array": (claim_a_huge_array, "'header' is damaged"),
    "huge model": (ask_for_features(10**9), "at most 20,000"),
    "large model": (ask_for_features(2400), "larger model than its arrays hold"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_bad_file_is_named_with_the_cause_and_never_run(saved, case):
    damage, cause = DAMAGE[case]
    damage(saved)
    with pytest.raises(ValueError, match=f"cannot load {saved}: .*{cause}"):
        load(saved)
    assert not saved.with_name("ran").exists()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        load(tmp_path / "nothing")


@pytest.mark.parametrize("name", Q_AGENTS)
def test_a_truly_large_model_loads(name, tmp_path):
    agent = AGENTS[name](BOX, TWO, model=models.MLP((210,)), seed=0)
    agent.save(tmp_path / "large")
    assert state(load(tmp_path / "large")) == state(agent)


def features(obs):
    return np.array([1.0, *obs])


def plane(theta, obs):
    return theta @ features(obs)


@pytest.mark.parametrize("name", Q_AGENTS)
@pytest.mark.parametrize(
    ("function", "model"),
    [(features, models.Linear(features)), (plane, models.Custom(plane, np.zeros((2, 3))))],
)
def test_a_users_function_is_passed_again(name, function, model, tmp_path):
    agent, path = taught(AGENTS[name](BOX, TWO, model=model, seed=0), 30), tmp_path / "a"
    for source in (agent.greedy_policy(), agent):
        source.save(path)
        with pytest.raises(ValueError, match=f"{path}.*'{function.__name__}'.*model=function"):
            load(path)
        assert np.array_equal(load(path, model=model).q_values([1, 0]), agent.q_values([1, 0]))
    assert state(taught(load(path, model=function), 30)) == state(taught(agent, 30))
    if function is features:
        with pytest.raises(ValueError, match=r"cannot load.*expected"):
            load(path, model=lambda obs: obs)


def test_it_runs_where_nothing_can_be_written(tmp_path):
    """Files stand where the cache folders would go, which stops even the superuser."""
    package = tmp_path / "slstd_agents"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(slstd_agents.__file__).parent, package, ignore=ignored)
    for folder in [package, *filter(Path.is_dir, list(package.rglob("*")))]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    files = set(tmp_path.rglob("*"))
    done = run_python(
        """
        import gymnasium.spaces as spaces, slstd_agents
        agent = slstd_agents.QLearning(spaces.Box(0, 1), spaces.Discrete(2))
        print(slstd_agents.__file__, agent.act([0.5], mask=[0, 1]))
        """,
        cwd=tmp_path,
        env={"HOME": str(tmp_path / "home")},
    )
    assert done.stdout == f"{package / '__init__.py'} 1\n", done.stderr
    assert set(tmp_path.rglob("*")) == files
