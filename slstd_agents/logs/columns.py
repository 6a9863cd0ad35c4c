"""Which of a table's columns holds what: chosen by the user, or found by its usual name."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

ColumnChoice = str | Sequence[str] | Literal[False] | None  # False says that there is none
ColumnOptions = Mapping[str, ColumnChoice]
Roles = dict[str, list[str]]  # the columns of each role

# Each role's usual names, the surest group first.
ALIASES = {
    "observations": (),
    "next_observations": (),
    "action": ("action actions act", "a u"),
    "reward": ("reward rewards rew", "r"),
    "cost": (),
    "terminated": (
        "terminated terminal terminals termination terminations isterminal isterminated",
        "term absorbing",
    ),
    "truncated": (
        "truncated truncation truncations istruncated timeout timeouts timelimittruncated",
        "trunc timedout timelimit timelimitreached timeup",
    ),
    "done": ("done dones isdone",),
    "next_action": ("nextaction nextactions nextact",),
    "next_mask": ("nextmask nextmasks nextactionmask",),
    "weight": ("importanceweight importanceweights importanceratio",),
    "episode": ("episode episodeid", "trial run"),
    "step": ("step timestep", "time t", "timestamp k"),
    "mode": (),  # it is found by its values too
}
MANY_COLUMNS = {"observations", "next_observations", "action", "next_action", "next_mask"}
# Ids, times and returns are no part of the state.
BOOKKEEPING = re.compile(
    r"|unnamed|index|id|row|sample|seed|(episode|step)(id|index|number)?|(global|time)step"
    r"|(date|wall|elapsed)?time|timestamp|date|elapsed|(episode)?return|(total|cumulative)reward"
    r"|logprob|epsilon|qvalue"
)
OTHER_STEPS = {"prev", "previous", "last", "next", "nxt"}
NAME_THE_STATE = (
    "Name the state's columns with `observations`, and any that hold the state after the action "
    "with `next_observations`."
)
# A quoted name, or a bare one such as TIC101.PV, which is a function's if a bracket follows.
NAME_IN_EXPRESSION = re.compile(
    r"""(?P<quote>["'`])(?P<quoted>.+?)(?P=quote)"""
    r"|(?<![\w.])(?P<bare>[^\W\d²][^\W²]*(?:\.[^\W²]+)*)(?P<call>\s*\()?"
)
_RESPELLINGS = (
    (r"(?i)(?<=[\W_])[knt]\s*\+\s*1\b", "next"),  # x(k+1)
    (r"(?i)(?<=[\W_])[knt]\s*-\s*1\b", "prev"),  # x(k-1)
    (r"[(\[](?!\d+[)\]]|\s*(next|prev)\b)[^()\[\]]*[)\]]", " "),  # units, and the k of x(k)
    (r"(?<=[a-z])(?=[A-Z])", " "),  # newAngle
    (r"(?i)^next|next$|['′’]", " next "),  # nextx, x'
)


@functools.lru_cache(maxsize=20_000)
def key_of(name: str) -> str:
    """The name as lower-case words: `Next X (m)`, `x'` and `x(k+1)` are all "next x"."""
    for pattern, replacement in _RESPELLINGS:
        name = re.sub(pattern, replacement, name)
    words = " ".join(re.findall(r"[^\W\d_]+|\d+", name.casefold()))
    rest, is_next = re.subn(r"\b(next|new)\b ?| k 1$", "", words)  # new_x, x_k1
    rest = re.sub(r"^old | [kt]$", "", rest.strip())  # old_x, x_k
    return f"next {rest}" if is_next else rest


def stem_of(name: str) -> str:
    """The name's letters, which `obs_0` and `obs_1` share."""
    return re.sub(r"[\d ]", "", key_of(name))


def is_header(cells: Iterable[str], options: ColumnOptions) -> bool:
    """Whether the cells name an action and a reward, as every log's header does."""
    action = options.get("action") or " ".join(ALIASES["action"]).split()
    reward = options.get("reward") or options.get("cost") or " ".join(ALIASES["reward"]).split()
    if isinstance(reward, str):  # it may be an expression
        reward = [reward[:200], *map(unquoted, NAME_IN_EXPRESSION.finditer(reward[:2_000]))]
    stems = set(map(stem_of, cells))
    return all(stems & set(map(stem_of, _as_list(names))) for names in (action, reward))


def unquoted(name: re.Match[str]) -> str:
    return name["quoted"] or name["bare"]


def find_roles(names: Collection[str], options: ColumnOptions, needs_score: bool = True) -> Roles:
    """Each role's columns. Observations are found only by their option, or by their next values."""
    if unknown := options.keys() - ALIASES.keys():
        raise TypeError(f"Unknown option {min(unknown)!r}. The options are {', '.join(ALIASES)}.")
    given = {role: name for role, name in options.items() if name is not None}
    if "cost" in given:
        given.setdefault("reward", False)
    if given.get("terminated") is False:
        given.setdefault("done", False)
    keys = {name: key_of(name) for name in names}
    wanted = {role: name for role, name in given.items() if name is not False}
    roles = {role: chosen_columns(names, role, name) for role, name in wanted.items()}
    for role in ALIASES:
        if role not in given and (found := _usual(keys, role, unused(names, roles))):
            roles[role] = found
    if "terminated" in roles and keys[roles["terminated"][0]] == "done":
        roles["done"] = roles.pop("terminated")  # it may still mark time limits
    if "action" not in roles:
        raise header_error(names, "There is no action column. Name it with the `action` option.")
    score = roles.get("reward") or roles.get("cost") or []
    # Beside a cost, r may be a reference.
    is_reference = "reward" not in given and "cost" in keys.values()
    if needs_score and (not score or (is_reference and keys[score[0]] == "r")):
        advice = (
            "Name it with the `reward` option, or with `cost` if it is to be minimised. Either "
            'may be an expression over columns, such as "(SP - PV)**2".'
        )
        raise header_error(names, f"There is no reward column. {advice}")

    if "next_action" not in given and (pairs := _pairs(keys, roles["action"])):
        roles["next_action"] = list(pairs.values())
    # A reading that is to be minimised or maximised is still part of the state.
    is_named = score and given.keys() & {"reward", "cost"}
    is_reading = is_named and keys[score[0]] not in ("reward", "cost")
    others = {role: roles[role] for role in roles if not (is_reading and roles[role] == score)}
    pairs = _pairs(keys, roles.get("observations") or sensors(names, others))
    if pairs and "next_observations" not in roles:
        present = roles.setdefault("observations", by_number(list(pairs)))
        roles["next_observations"] = [pairs[name] for name in present if name in pairs]
    if "observations" not in given:
        _refuse_half_pairs(keys, roles)
    following = roles.get("next_observations")
    if following and len(set(following)) != len(roles.get("observations", ())):
        advice = "Give as many `observations` as `next_observations`, in the same order."
        raise header_error(names, f"The next state is {following}. {advice}")
    return roles


def unused(names: Iterable[str], roles: Roles) -> list[str]:
    used = {name for columns in roles.values() for name in columns}
    return [name for name in names if name not in used]


def sensors(names: Iterable[str], roles: Roles) -> list[str]:
    """The unused columns that could be part of the state."""
    return [name for name in unused(names, roles) if not BOOKKEEPING.fullmatch(stem_of(name))]


def by_number(names: list[str]) -> list[str]:
    """Numbered columns such as obs_0, obs_1, … go by number; others stay as they are."""
    if len(set(map(stem_of, names))) > 1 or "obs{" in "".join(names):
        return names
    return sorted(names, key=lambda name: [word.zfill(12) for word in key_of(name).split()])


def places_of(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each of the `wanted` columns is among `names`. Unrelated names go by position."""
    if set(wanted) != set(names):
        keys = list(map(key_of, wanted)), list(map(key_of, names))
        if len(set(keys[0])) == len(wanted) and sorted(keys[0]) == sorted(keys[1]):
            return [keys[1].index(key) for key in keys[0]]
        if any(ours != theirs and ours in keys[1] for ours, theirs in zip(*keys, strict=False)):
            raise ValueError(
                f"The log has the columns {list(names)}, but the earlier ones were "
                f"{list(wanted)}. Give the columns the same names, or the same order."
            )
        return list(range(len(names)))
    places = {name: place for place, name in enumerate(names)}
    return [places[name] for name in wanted]


def header_error(names: Collection[str], problem: str) -> ValueError:
    shown = ", ".join(repr(name[:40]) for name in list(names)[:40])
    return ValueError(f"{problem} The columns are {shown}{', …' * (len(names) > 40)}.")


def _as_list(names: object) -> list[str]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(map(str, names))
    return [str(names)]


def called(name: str, names: Collection[str]) -> list[str]:
    """The columns that `name` may mean."""
    if name in names:
        return [name]
    found = [each for each in names if key_of(each) == key_of(name)]
    values = [each for each in found if not re.search(r"(?i)[(\[](quality|status)", each)]
    return values or found


def chosen_columns(names: Collection[str], role: str, wanted: object) -> list[str]:
    """The columns that an option asks for."""
    chosen = []
    for name in _as_list(wanted):
        found = called(name, names)
        if len(found) != 1:
            how_many = "More than one column" if found else "No column"
            raise header_error(names, f"{how_many} is called {name!r}, which `{role}` asks for.")
        chosen += found
    if not chosen or (len(chosen) > 1 and role not in MANY_COLUMNS):
        raise ValueError(f"`{role}` cannot be {len(chosen)} columns: got {chosen}.")
    return chosen


def _usual(keys: dict[str, str], role: str, free: list[str]) -> list[str]:
    free = [name for name in free if name != "T"]  # a temperature
    for aliases in map(str.split, ALIASES[role]):
        found = [name for name in free if keys[name].replace(" ", "") in aliases]
        rivals = len(found)
        if role in MANY_COLUMNS and not found:
            found = by_number([name for name in free if stem_of(name) in aliases])
            rivals = len(set(map(stem_of, found)))
        if rivals > 1 and role in ("episode", "step"):
            return []  # only a log with no next states needs them, and it asks
        if rivals > 1:
            raise ValueError(f"Columns {found} could each be `{role}`. Choose with that option.")
        if found:
            return found
        free = unused(free, {"sensors": list(_pairs(keys, free))})  # as r is, beside next_r
    return []


def _pairs(keys: dict[str, str], present: list[str]) -> dict[str, str]:
    """The column of next values, for each of the `present` columns that has one."""
    names = {key: name for name, key in keys.items()}
    usual = {name: partner for name in present if (partner := names.get(f"next {keys[name]}"))}
    exact = {name: f"next_{name}" for name in present if f"next_{name}" in keys}
    pairs = usual | exact  # the keys of a Dict may differ in their case alone
    return {name: pairs[name] for name in present if name in pairs}


def _refuse_half_pairs(keys: dict[str, str], roles: Roles) -> None:
    """A column that looks like an earlier or later state must not be dropped, or taken as is."""
    paired = set(map(stem_of, roles.get("observations", []) + roles.get("next_observations", [])))
    left = {keys[name]: name for name in sensors(keys, roles)}
    for key, name in left.items():
        plain = " ".join(word for word in key.split() if word not in OTHER_STEPS)
        is_lone = key.startswith("next ") and plain not in keys.values()
        if is_lone or (plain != key and plain in left) or stem_of(name) in paired:
            raise header_error(keys, f"Column {name!r} looks like half of a pair. {NAME_THE_STATE}")
