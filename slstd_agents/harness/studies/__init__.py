"""Agents by seeds on one env. Each finished run is a file, so a study can always go on."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from slstd_agents.harness import folders
from slstd_agents.harness.parallel import Failure, run_all
from slstd_agents.harness.peers import require_able, zoo_settings
from slstd_agents.harness.studies.comparison import FAILURES, REPORT_FILES, Comparison
from slstd_agents.harness.studies.trials import Entrant, Factory, Trial
from slstd_agents.harness.tasks import Task
from slstd_agents.settings import checked

STUDY, RUNS = "study.json", "runs"
EVALUATIONS = 10  # in a run, unless `eval_every` says otherwise
MOST_SEEDS = 100_000
WARM_UP_STEPS = 1_000  # enough to reach an agent's first updates
_RUN_FILES = f"{RUNS}/*_seed*.json"
_ALL_FILES = (*REPORT_FILES, _RUN_FILES, FAILURES)
_ADVICE = "Choose another --out, or start again with --overwrite."


def compare(
    env_id: str,
    agents: Sequence[str | Factory] | Mapping[str, str | Factory],
    *,
    steps: int,
    out: folders.PathLike,
    seeds: int | Iterable[int] = 5,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Comparison:
    """Run each agent on each seed, unless the folder `out` has that run, and report on them all.

    Args:
        agents: Names such as "fitted-q", "slstd-q(prior=10)", "module:Class(lam=0.9)" or "ppo";
            subclasses of `Agent`; or functions `(observation_space, action_space, seed=)` that
            make an agent. A dict gives labels.
        seeds: How many, from 0; or which.
        settings: For each agent that is given by name or class, other than Stable-Baselines3's.
        jobs: The number of processes; by default one for each core.
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
    """
    out, task = Path(out).expanduser(), Task(env_id, env_args)
    steps = checked("steps", steps, int, 1)
    if not isinstance(seeds, Iterable):
        seeds = range(checked("seeds", seeds, int, 1, MOST_SEEDS))
    seeds = [checked("a seed", seed, int) for seed in dict.fromkeys(seeds)]
    every = math.ceil(steps / EVALUATIONS) if eval_every is None else eval_every
    schedule = {
        "steps": steps,
        "eval_every": checked("eval_every", every, int, 1),
        "eval_episodes": checked("eval_episodes", eval_episodes, int, 1),
    }
    entrants = _entrants(agents, settings or {})
    with task.make() as env:  # to find a mistake now, and not once in every run
        for entrant in entrants:
            if entrant.factory is None:
                require_able(entrant.name, env.action_space, runs_here=scheduler is None)
            else:
                entrant.factory(env.observation_space, env.action_space, seed=0)
    study = _open_study(out, task.notes() | schedule, entrants, overwrite)

    trials = [Trial(task, entrant, seed, **schedule) for seed in seeds for entrant in entrants]
    waiting = [trial for trial in trials if not _run_path(out, trial).exists()]
    failures = {}
    try:
        for trial, result in run_all(
            Trial.run,
            waiting,
            jobs=jobs,
            scheduler=scheduler,
            description="Runs",
            warm_up=partial(_warm_up, {t.entrant.label: t for t in waiting}),
            keep_going=True,
            progress=progress,
        ):
            if isinstance(result, Failure):
                failures[trial.entrant.label, trial.seed] = result
            else:
                folders.write_json(_run_path(out, trial), result)
    finally:
        runs = [folders.read_json(path) for path in out.glob(_RUN_FILES)]
        comparison = Comparison(
            task.spec.id, task.spec.reward_threshold, list(study["agents"]), runs, failures
        )
        comparison.notes += [
            f"{entrant.label} ran with Stable-Baselines3's defaults: we hold no tuned settings "
            "for this env."
            for entrant in entrants
            if entrant.factory is None and not zoo_settings(entrant.name, task.spec.id)
        ]
        comparison.write(out)
    return comparison


def _entrants(agents: Any, settings: Mapping[str, Any]) -> list[Entrant]:
    if isinstance(agents, str) or not agents:
        raise ValueError(f"agents must be a list or dict of one agent or more; got {agents!r}")
    pairs = agents.items() if isinstance(agents, Mapping) else [(None, each) for each in agents]
    entrants = [Entrant.of(label, source, settings) for label, source in pairs]
    labels = [entrant.label for entrant in entrants]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"two agents are called {twice[0]!r}")
    if settings and not any(entrant.settings for entrant in entrants):
        raise ValueError("settings apply to agents given by name or class, and there are none")
    return entrants


def _open_study(
    out: Path, protocol: dict[str, Any], entrants: list[Entrant], overwrite: bool
) -> dict[str, Any]:
    agents = {entrant.label: str(entrant) for entrant in entrants}
    if any(out.glob(_RUN_FILES)) and (out / STUDY).exists() and not overwrite:
        earlier = folders.read_json(out / STUDY)
        folders.require_same(out, earlier, protocol, _ADVICE)
        folders.require_same(out, agents | earlier["agents"], agents, _ADVICE)
        agents = earlier["agents"] | agents
    else:
        # A study in which every run failed has nothing to lose.
        files = (*REPORT_FILES, _RUN_FILES) if (out / STUDY).exists() else _ALL_FILES
        for path in folders.claim(out, files, overwrite=overwrite):
            path.unlink()
    study = protocol | {"agents": agents}
    folders.write_json(out / STUDY, study)
    return study


def _run_path(out: Path, trial: Trial) -> Path:
    label = trial.entrant.label
    # Labels that differ only in case or punctuation need files of their own.
    digest = hashlib.sha256(label.encode()).hexdigest()[:6]
    return out / RUNS / f"{folders.safe_name(label)}_{digest}_seed{trial.seed}.json"


def _warm_up(trials: Mapping[str, Trial]) -> None:
    for trial in trials.values():
        if trial.entrant.factory is not None:
            steps = min(trial.steps, WARM_UP_STEPS)
            with suppress(Exception):  # the run itself will report it
                replace(trial, steps=steps, eval_every=steps, eval_episodes=1).run()
