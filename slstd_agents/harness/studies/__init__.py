"""Agents by seeds on one env. Each finished run is a file, so a study can always go on."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from slstd_agents.harness import folders
from slstd_agents.harness.catalogue import SHARED_LEARNER, uses_shared_learner
from slstd_agents.harness.parallel import Failure, run_all
from slstd_agents.harness.peers import require_able, zoo_settings
from slstd_agents.harness.studies.comparison import FAILURES, REPORT_FILES, Comparison
from slstd_agents.harness.studies.trials import Entrant, Factory, run_trial
from slstd_agents.harness.tasks import Task
from slstd_agents.settings import checked

STUDY, RUNS = "study.json", "runs"
EVALUATIONS = 10  # in a run, unless `eval_every` says otherwise
WARM_UP_STEPS = 1_000  # enough to reach an agent's first updates
_SHARED = "on_the_tabular_learner"
_RUN_FILES = f"{RUNS}/*_seed*.json"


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
        seeds = range(checked("seeds", seeds, int, 1))
    seeds = [checked("a seed", seed, int) for seed in dict.fromkeys(seeds)]
    every = math.ceil(steps / EVALUATIONS) if eval_every is None else eval_every
    schedule = {
        "steps": steps,
        "eval_every": checked("eval_every", every, int, 1),
        "eval_episodes": checked("eval_episodes", eval_episodes, int, 1),
    }
    entrants, notes = _entrants(agents, settings or {}), []
    shared = []
    with task.make() as env:  # to find a mistake now, and not once in every run
        for label, (record, factory) in entrants.items():
            if factory is not None:
                try:
                    agent = factory(env.observation_space, env.action_space, seed=0)
                except TypeError as error:  # such as spaces that it cannot take
                    raise TypeError(f"{label}: {error}") from error
                if uses_shared_learner(agent):
                    shared.append(label)
                continue
            require_able(record, env, runs_here=scheduler is None)
            if not zoo_settings(record, task.spec.id):
                notes.append(f"{label} ran with Stable-Baselines3's defaults, not tuned settings.")
    study, replaced = _open_study(out, task.notes() | schedule, entrants, shared, overwrite)
    if not replaced:
        folders.write_json(out / STUDY, study)
    if study[_SHARED]:
        notes.append(
            f"{', '.join(study[_SHARED])} ran {SHARED_LEARNER}. To compare their own methods, "
            "give them another model, such as --set model=Raw."
        )
    pairs = [(label, seed) for seed in seeds for label in entrants]
    waiting = [pair for pair in pairs if replaced or not _run_path(out, *pair).exists()]

    def warm_up() -> None:
        short = min(steps, WARM_UP_STEPS)
        for label, seed in dict(waiting).items():
            if entrants[label].factory is not None:
                with suppress(Exception):  # the run itself will report it
                    run_trial(task, entrants[label], seed, short, short, eval_episodes=1)

    failures = {}
    try:
        for (label, seed), result in run_all(
            lambda pair: run_trial(task, entrants[pair[0]], pair[1], **schedule),
            waiting,
            jobs=jobs,
            scheduler=scheduler,
            description="Runs",
            warm_up=warm_up,
            keep_going=True,
            progress=progress,
        ):
            if isinstance(result, Failure):
                failures[label, seed] = result
            else:
                run = {"agent": label, "seed": seed, "curve": result}
                folders.write_json(path := _run_path(out, label, seed), run)
                if replaced:
                    for earlier in set(out.glob(_RUN_FILES)) - {path}:
                        earlier.unlink()  # no mere warning: it would count as one of this study's
                    folders.write_json(out / STUDY, study)
                    folders.remove(replaced, but=path)
                    replaced = []
    finally:
        if replaced:
            notes.append(f"No run finished, so {out} still holds the earlier results.")
        runs = [] if replaced else [folders.read_json(path) for path in out.glob(_RUN_FILES)]
        labels = list(study["agents"])
        comparison = Comparison(task.spec.id, task.spec.reward_threshold, labels, runs, failures)
        comparison.notes = notes
        comparison.write(out)
    return comparison


def _entrants(agents: Any, settings: Mapping[str, Any]) -> dict[str, Entrant]:
    if isinstance(agents, str) or not agents:
        raise ValueError(f"agents must be a list or dict of one agent or more; got {agents!r}")
    if not isinstance(agents, Mapping):
        labels = [a if isinstance(a, str) else getattr(a, "__name__", "agent") for a in agents]
        if len(set(labels)) < len(labels):
            raise ValueError(f"two agents have the same name: {', '.join(labels)}")
        agents = dict(zip(labels, agents, strict=True))
    entrants = {label: Entrant.of(source, settings) for label, source in agents.items()}
    if settings and not any("=" in entrant.record for entrant in entrants.values()):
        raise ValueError("settings apply to agents given by name or class, and there are none")
    return entrants


def _open_study(
    out: Path,
    protocol: dict[str, Any],
    entrants: Mapping[str, Entrant],
    shared: list[str],
    overwrite: bool,
) -> tuple[dict[str, Any], list[Path]]:
    """The record of this study with any that it extends, and the files that it is to replace."""
    agents, replaced = {label: entrant.record for label, entrant in entrants.items()}, []
    if any(out.glob(_RUN_FILES)) and (out / STUDY).exists() and not overwrite:
        earlier = folders.read_json(out / STUDY)
        folders.require_same(out, earlier, protocol)
        folders.require_same(out, agents | earlier["agents"], agents)
        agents = earlier["agents"] | agents
        shared = [label for label in agents if label in shared + earlier.get(_SHARED, [])]
    else:
        # A study in which every run failed has nothing to lose.
        files = (*REPORT_FILES, _RUN_FILES, *([] if (out / STUDY).exists() else [FAILURES]))
        replaced = folders.claim(out, files, overwrite=overwrite)
    return protocol | {"agents": agents, _SHARED: shared}, replaced


def _run_path(out: Path, label: str, seed: int) -> Path:
    # Labels that differ only in case or punctuation need files of their own.
    digest = hashlib.sha256(label.encode()).hexdigest()[:6]
    return out / RUNS / f"{folders.safe_name(label)}_{digest}_seed{seed}.json"
