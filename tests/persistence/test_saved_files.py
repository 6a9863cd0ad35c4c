"""The files in saved/ open in every later release, and damaged copies of them do no harm."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from samples import Q_AGENTS, rewrite, run_python, values_of
from scripted import assert_as_recorded, continuation

from slstd_agents import load, prediction  # noqa: F401  (importing registers its kinds)
from slstd_agents.persistence.saving import FORMAT_VERSION, Saveable

SAVED = Path(__file__).parents[1] / "saved"
PRESENT = SAVED / f"version-{FORMAT_VERSION}"
every_file = pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


@every_file
def test_a_kept_file_gives_its_values_and_goes_on_as_recorded(path):
    loaded, expected = load(path), expected_in(path.parent)[path.stem]
    value = values_of(loaded)
    seen = list(map(loaded.observation_codec.decode, np.array(expected["rows"])))
    assert loaded.kind == expected["kind"]
    np.testing.assert_allclose(value(seen), expected["values"], rtol=1e-6, atol=1e-9)
    assert_as_recorded(continuation(loaded), expected["goes_on"])


@every_file
def test_a_kept_file_keeps_its_settings(path):
    with np.load(path) as file:
        saved = json.loads(file["header"].tobytes())["arguments"]
    loaded = load(path)
    kept = {name: value for name, value in saved.items() if isinstance(value, int | float | str)}
    if inner := kept.pop("inner", None):  # of a policy with a memory
        loaded = loaded.inner
        assert loaded.kind == inner
    holders = getattr(loaded, "settings", None), loaded, getattr(loaded, "action_codec", None)
    for name, value in kept.items():
        assert next(getattr(h, name) for h in holders if hasattr(h, name)) == value, name


@every_file
def test_later_defaults_never_reach_a_kept_file(path, monkeypatch):
    expected = getattr(load(path), "settings", None)
    tuned = {"avoid_unlogged": not getattr(expected, "avoid_unlogged", 0), "epsilon": 0.77}
    for kind in Q_AGENTS.values():
        monkeypatch.setattr(kind, "default_settings", lambda *_: tuned)
        monkeypatch.setattr(kind, "table_settings", tuned)
    assert getattr(load(path), "settings", None) == expected


def test_a_setting_that_a_file_lacks_is_off(tmp_path):
    path = tmp_path / "agent.npz"
    shutil.copy(PRESENT / "slstd-q.npz", path)
    rewrite(path, lambda header: header["arguments"].pop("forgetting"))
    assert load(path).settings.forgetting == 0 < load(PRESENT / "slstd-q.npz").settings.forgetting


def test_every_kind_has_a_kept_file():
    ours = {kind for kind, cls in Saveable.kinds.items() if cls.__module__.startswith("slstd_")}
    assert {item["kind"] for item in expected_in(PRESENT).values()} == ours


@pytest.mark.parametrize("folder", sorted(SAVED.glob("version-*")), ids=lambda path: path.name)
def test_damaged_files_give_a_result_or_a_clear_error(folder):
    done = run_python("import fuzzing; fuzzing.main(sys.argv[1], 300, 0)", folder)
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-2000:]
    outcomes = Counter(line.split()[-1] for line in done.stdout.splitlines())
    assert outcomes.total() == 300 and min(outcomes["refused"], outcomes["used"]) > 50
