import shutil
import sysconfig
from pathlib import Path

import gymnasium as gym
import pytest
import tank
from samples import run_python

from slstd_agents.harness.user_code import is_users_code


def test_an_editable_gymnasium_is_not_sent_to_workers(tmp_path):
    shutil.copytree(Path(gym.__file__).parent, tmp_path / "gymnasium")
    code = """
        import os, pickle, gymnasium, tank
        from slstd_agents.harness.user_code import pickle_with_users_code
        assert os.path.samefile(gymnasium.__path__[0], "gymnasium")
        (sent,) = pickle_with_users_code([tank.Tank])
        assert b"the valve is stuck" in sent and b"np_random_seed" not in sent
        pickle.loads(sent)().reset()
    """
    done = run_python(code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_standard_library_is_known_behind_a_symlink(tmp_path, monkeypatch):
    link = tmp_path / "python"
    try:
        link.symlink_to(sysconfig.get_path("stdlib"), target_is_directory=True)
    except OSError:
        pytest.skip("this account may not make symlinks")
    assert not is_users_code(str(link / "shutil.py"))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(link))
    assert not is_users_code(shutil.__file__) and is_users_code(tank.__file__)
