import shlex
import signal
import sys

import pytest

from slstd_agents.cli import main


@pytest.fixture
def slstd(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(line))
        printed = "".join(capsys.readouterr())
        assert exit.value.code == status, printed
        return printed

    usual = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, usual)
