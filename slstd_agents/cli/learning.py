"""The commands that learn: train and compare, and the list of their settings."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from slstd_agents.cli import options
from slstd_agents.cli.options import AGENT_NAMES, folder, keywords, number, option
from slstd_agents.cli.output import command, say
from slstd_agents.harness import folders
from slstd_agents.harness.assignments import parse_assignments
from slstd_agents.harness.folders import default_folder
lazy from slstd_agents.harness import catalogue, studies, training


def train(
    context: Context,
    env_id: options.EnvId,
    agent: Annotated[str | None, option("NAME", f"{AGENT_NAMES}.", "by the spaces")] = None,
    steps: Annotated[int | None, number("Steps in all, any before --resume too.", "20000")] = None,
    seed: Annotated[int | None, number("Seeds the agent and the env.", "0", min=0)] = None,
    settings: options.Settings = None,
    env_args: options.EnvArgs = None,
    eval_every: Annotated[int | None, number("Steps between tests.", "min(steps/20, 1e4)")] = None,
    eval_episodes: Annotated[int | None, number("Episodes in a test, or 0.", "10", min=0)] = None,
    out: Annotated[Path | None, folder("runs/ENV_AGENT_SEED")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in the folder.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train an agent on an environment.

    Without --agent, it takes planner for continuous actions and observations, and otherwise
    fitted-q. Leaves agent.npz, best_policy.npz, settings.json, and the learning curve as
    curve.csv, episodes.csv and curve.png. Ctrl-C keeps the work.

    \b
      slstd train Acrobot-v1 --steps 10000
      slstd train my_envs:Tank-v0 --env-arg inflow=0.3 --agent slstd-q --set gamma=0.95
      slstd train CartPole-v1 --agent my_agents:Traces --set lam=0.9
    """

    def on_start(run: training.Run) -> None:
        nonlocal out
        out = run.folder
        if agent is None and not resume:
            say(f"Training {run.agent.kind}. Choose another with --agent.", err=True)

    try:
        run = training.train(**keywords(context, out=out, on_start=on_start))
    except KeyboardInterrupt:
        if out and (out / folders.AGENT).expanduser().exists():
            again = command("train", env_id, "--out", out, "--resume", agent=agent)
            say(f"Stopped. The work so far is in {out}. To go on:\n{again}", err=True)
        raise
    say(f"{run}\nSaved in {out}. Next:")
    to_use = run.folder if run.file_to_use.name == folders.AGENT else run.file_to_use
    for verb in ["evaluate", "play"] if run.task.can_draw("human") else ["evaluate"]:
        say(command(verb, to_use, env=env_id, agent=agent))


def compare(
    context: Context,
    env_id: options.EnvId,
    agents: Annotated[
        list[str], Argument(metavar="AGENT...", help=f"{AGENT_NAMES}; or SB3's dqn, ppo or sac.")
    ],
    seeds: Annotated[int, number("Runs of each agent.", max=100_000)] = 5,
    steps: Annotated[int, number("Steps in a run.")] = 20_000,
    seed: Annotated[int, number("The first seed.", min=0)] = 0,
    settings: options.Settings = None,
    env_args: options.EnvArgs = None,
    eval_every: Annotated[int | None, number("Steps between tests.", "steps / 10")] = None,
    eval_episodes: Annotated[int, number("Episodes in a test.")] = 10,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    out: Annotated[Path | None, folder("runs/compare_ENV_STEPS")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare agents over several seeds.

    Leaves results.csv, summary.csv, timings.csv and curves.png. Runs that the folder already
    holds are kept, so the same command goes on after a stop, and more seeds or agents add to it.

    \b
      slstd compare CartPole-v1 fitted-q slstd-q ppo --seeds 10 --steps 10000
      slstd compare Pendulum-v1 planner sac --steps 5000
      slstd compare Acrobot-v1 slstd-q 'slstd-q(model=Fourier(order=1), gamma=0.98)'
    """
    out = out or default_folder("compare", env_id.rpartition(":")[2], steps)
    given = keywords(context, out=out, seeds=range(seed, seed + seeds))
    del given["seed"]
    try:
        results = studies.compare(**given)
    except KeyboardInterrupt:
        again = "the same command" + ", without --overwrite if any have finished" * overwrite
        say(f"Stopped. The finished runs are in {out}. To go on, run {again}.", err=True)
        raise
    say(f"{results}\nSaved in {out}.")
    if results.failures:
        say(f"See {out / studies.FAILURES}. Failed runs are tried again next time.", err=True)
        raise Exit(1)


def settings(
    name: Annotated[str | None, Argument(help="An agent, module:Class or a model.")] = None,
    env: Annotated[
        str | None,
        option("ENV_ID", "Defaults may depend on its spaces.", "CartPole-v1, or Pendulum-v1"),
    ] = None,
    env_args: options.EnvArgs = None,
) -> None:
    """List the agents and models, or the settings of one."""
    if name is None:
        say(catalogue.describe_choices())
        say("\nChoose with --agent and --set model=NAME. `slstd settings NAME` lists its settings.")
    else:
        say(catalogue.describe_settings(name, env, parse_assignments(env_args or ())))
