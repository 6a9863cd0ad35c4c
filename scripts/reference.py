"""Write docs/reference.md from the public names' signatures, docstrings and settings.

    python scripts/reference.py

Run it after changing any of those: a test fails while the page is stale. Signatures are written
without their types, which print differently from one version of a library to the next.
"""

import dataclasses
import functools
import importlib
import inspect
import math
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
INTRODUCTION = """\
# API reference

`python scripts/reference.py` writes this page from the docstrings, so make changes there.

Every name is within `slstd_agents`. The defaults of agents and estimators are tuned, and depend on
the spaces and the model, so their tables give only each setting's meaning and range.
`slstd settings NAME` prints an agent's defaults, and `agent.settings` or `estimator.settings` holds
the values in use. The defaults of models and schedules are fixed, and stand in their signatures.
"""

# "module.*" stands for those names in the module's `__all__` that are not listed before it.
SECTIONS = {
    "Agents": """Agent Planner ActorCritic QAgent FittedQ LSPI SLSTDQ NeuralLSTD KTDQ QLearning
        RememberingAgent Policy PlannedPolicy ActorPolicy RememberingPolicy AGENTS""",
    "Evaluating and loading": "evaluate Evaluation rollout.history.History load",
    "Logs": "Transitions logs.LoggedTask assess Assessment",
    "Models": "models.Model models.Linear models.MLP models.Custom models.Table models.*",
    "Policy evaluation": "prediction.ValueEstimator prediction.SLSTD prediction.LSTD prediction.*",
    "Exact analysis": "analysis.solve analysis.solve_env analysis.optimal analysis.*",
    "Extending": "rules.UpdateRule rules.* exploration.* setting testing.*",
    "Stable-Baselines3": "sb3.Algorithm sb3.*",
    "The papers' experiments": """presets.pendulum harness.balancing.run_protocol
        harness.balancing.random_episodes harness.balancing.balance""",
    "Whole jobs": """harness.training.train harness.fitting.fit_log harness.studies.compare
        harness.studies.comparison.Comparison harness.parallel.run_all harness.parallel.Failure
        harness.video.record harness.playing.watch harness.picture.draw_values""",
}
# A dict cannot have a docstring.
DICTS = {
    "AGENTS": "The class of each built-in agent, by its command-line name.",
    "sb3.ALGORITHMS": "The class for each built-in agent, by its command-line name.",
}
# The members that only the library calls, by the class that introduces them.
INTERNAL = {
    "ActionValued": "solution",
    "QAgent": "default_model default_settings new_learner new_table table_model",
    "Policy": "of",
    "History": "add_episode add_evaluation",
    "Transitions": "arranged_for",
    "Component": "as_dict",
    "Model": "bind",
    "Table": "suits",
    "Basis": "build place precision anchored_precision feature_sizes",
    "UpdateRule": """is_compiled build_estimator learned_arrays needs_data calibrate upkeep restart
        estimate deviations covariance snapshot restore""",
    "SecondOrderRule": "gain_matrix",
    "Algorithm": "set_random_seed dump_logs",
    "Failure": "of",
}
# Only the library makes these, so their constructors are left out.
NOT_CONSTRUCTED = """Policy Evaluation History LoggedTask Model Analysis Optimum Solution UpdateRule
    SLSTDRule KTDRule QLearningRule Transition Comparison Failure"""
UNDOCUMENTED = "This has no docstring."


def public_objects(listing):
    """Each object in one of `SECTIONS`, by its name within the package."""
    found = {}
    for entry in listing.split():
        path, dot, name = entry.rpartition(".")
        module = importlib.import_module(f"slstd_agents{dot}{path}")
        for each in module.__all__ if name == "*" else [name]:
            found[path + dot + each] = getattr(module, each)
    return found


def own_bases(cls):
    """The class and its ancestors, without those from other libraries."""
    return [base for base in cls.__mro__ if base.__module__.startswith("slstd_agents.")]


def docstring(thing):
    """The object's own. A dataclass or a named tuple with none makes one up from its fields."""
    text = inspect.cleandoc(thing.__doc__ or "")
    has_fields = dataclasses.is_dataclass(thing) or hasattr(thing, "_fields")
    return "" if has_fields and text.startswith(f"{thing.__name__}(") else text


def markdown(text):
    """A docstring, with each Google-style section as a list."""
    blocks = []
    for block in re.split(r"\n\n(?=\S)", text or UNDOCUMENTED):
        title, _, body = block.partition("\n")
        if not re.fullmatch(r"[A-Z]\w+:", title):
            blocks.append(block)
            continue
        items = re.split(r"\n(?=\S)", textwrap.dedent(body))
        items = [re.sub(r"^(\*{0,2}\w+(, \w+)*):", r"`\1`:", item) for item in items]
        blocks += [title, "\n".join("- " + " ".join(item.split()) for item in items)]
    return "\n\n".join(blocks)


def signature(name, function):
    """The call, with its defaults and without `self` or types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    return re.sub(r"<built-in function (\w+)>", r"\1", f"{name}{inspect.Signature(parameters)}")


def code_block(call):
    lines = textwrap.wrap(call, 100, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(["```text", *lines, "```"])


def link(title):
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    return f"[{title}](#{anchor})"


def allowed_values(kind, low, high, positive=False, choices=(), or_callable=False):
    """A setting's range, from the rules that `setting` records."""
    if choices:
        return ", ".join(f'`"{choice}"`' for choice in choices)
    if kind is bool:
        return "`True`, `False`"
    if kind is type(None):
        return "`None`, or something to call"
    noun, style = ("Whole number", ",") if kind is int else ("Number", "g")
    bounds = [f"{'>' if positive else '≥'} {low:{style}}"] if low > -math.inf else []
    bounds += [f"≤ {high:{style}}"] if high < math.inf else []
    return f"{noun} {' and '.join(bounds)}".strip() + ", or something to call" * or_callable


def settings_table(cls):
    """The settings of an agent, an estimator or a model; empty if it has none."""
    group = getattr(cls, "settings_type", cls)
    fields = dataclasses.fields(group) if dataclasses.is_dataclass(group) else ()
    rows = "".join(
        f"\n| `{name}` | {declared['doc']} | {allowed_values(**declared['rules'])} |"
        for name, declared in ((field.name, field.metadata) for field in fields)
        if declared
    )
    return rows and "| Setting | Meaning | Range |\n| --- | --- | --- |" + rows


def members(cls, parent):
    """Each method and property with its docstring, but for those that `parent` already shows."""
    bases = own_bases(cls)
    internal = " ".join(INTERNAL.get(base.__name__, "") for base in bases).split()
    inherited = own_bases(parent) if parent else []
    for name in dict.fromkeys(name for base in reversed(bases) for name in vars(base)):
        if name in internal or (name.startswith("_") and name != "__call__"):
            continue
        versions = {base: vars(base)[name] for base in bases if name in vars(base)}
        member = next(iter(versions.values()))
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if not (is_method or isinstance(member, property | functools.cached_property)):
            continue
        texts = [docstring(each) for base, each in versions.items() if base not in inherited]
        text = next(filter(None, texts), "")
        if text or versions.keys().isdisjoint(inherited):
            yield signature(name, getattr(cls, name)) if is_method else name, text


def class_blocks(name, cls, class_names, tables):
    """`tables` holds the first class with each table of settings, so that none is repeated."""
    parent = next((base for base in cls.__mro__[1:] if base in class_names), None)
    if cls.__name__ not in NOT_CONSTRUCTED.split():
        yield code_block(signature(name, cls))
    yield markdown(docstring(cls))
    if parent:
        yield f"A subclass of {link(class_names[parent])}."
    if table := settings_table(cls):
        first = tables.setdefault(table, name)
        yield table if first == name else f"Its settings are those of {link(first)}."
    if shown := list(members(cls, parent)):
        yield "Methods and properties:"
    for call, text in shown:
        yield f"- **`{call}`**: {textwrap.indent(markdown(text), '  ').lstrip()}"


def reference():
    sections = {title: public_objects(listing) for title, listing in SECTIONS.items()}
    everything = {name: thing for section in sections.values() for name, thing in section.items()}
    class_names = {thing: name for name, thing in everything.items() if inspect.isclass(thing)}
    blocks, tables = [INTRODUCTION.strip(), "\n".join(f"- {link(title)}" for title in sections)], {}
    for title, section in sections.items():
        blocks.append(f"## {title}")
        for name, thing in section.items():
            blocks.append(f"### {name}")
            if inspect.isclass(thing):
                blocks += class_blocks(name, thing, class_names, tables)
            elif callable(thing):
                blocks += [code_block(signature(name, thing)), markdown(docstring(thing))]
            else:
                blocks.append(markdown(DICTS.get(name)))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
