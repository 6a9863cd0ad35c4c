"""Which of a table's columns holds what: chosen by the user, or found by its usual name."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypedDict

from slstd_agents.logs.column_names import (
    ALIASES,
    BOOKKEEPING,
    COSTS,
    EARLIER,
    PRESENT,
    STATES,
    key_of,
    stem_of,
    without,
)

Names = str | Sequence[str]
Roles = dict[str, list[int]]  # the positions of each role's columns


class ColumnOptions(TypedDict, total=False):
    """The column, or columns, for each part of a log. False says that there is none."""

    observations: Names | None
    next_observations: Names | None
    action: Names | None
    reward: str | None
    cost: str | None
    terminated: str | Literal[False] | None
    truncated: str | Literal[False] | None
    done: str | Literal[False] | None
    episode: str | Literal[False] | None
    step: str | Literal[False] | None
    next_action: Names | Literal[False] | None
    next_mask: Names | Literal[False] | None
    weight: str | Literal[False] | None


MANY_COLUMNS = {"observations", "next_observations", "action", "next_action", "next_mask"}
# The roles that give the rows' order, and what it says of a log that one is False.
ORDER_ROLES = {
    "episode": "the log is one recording, in which flags mark every reset",
    "step": "the rows are consecutive steps",
}


def is_header(cells: Sequence[str], options: ColumnOptions) -> bool:
    """Whether the cells name an action and a reward, as every log's header does."""
    stems = {stem_of(cell) for cell in cells if len(cell) < 200}
    chosen = {
        "action": options.get("action"),
        "reward": options.get("reward") or options.get("cost"),
    }
    return all(
        stems.intersection(map(stem_of, _as_list(names or " ".join(ALIASES[role]).split())))
        for role, names in chosen.items()
    )


def find_roles(
    names: Sequence[str], options: ColumnOptions, is_numeric: Callable[[int], bool] = lambda _: True
) -> Roles:
    """Each role's columns. `is_numeric` says whether a column could hold observations."""
    if options.get("cost") is not None and options.get("reward") is not None:
        raise ValueError("Give `reward` or `cost`, not both.")
    if options.get("terminated") is False:
        options = {**options, "done": options.get("done") or False}
    header = _Header(names, options)
    roles = header.roles
    for role in ALIASES:
        if role not in ORDER_ROLES and not (role == "reward" and "cost" in roles):
            header.find_usual(role)
    if "action" not in roles:
        raise header.error("There is no action column. Name it with the `action` option.")
    header.require_reward()
    if "terminated" in roles and header.stems[roles["terminated"][0]] in ALIASES["done"][0].split():
        roles["done"] = roles.pop("terminated")  # it may still mark time limits
    if options.get("next_action") is None:
        next_actions = header.pairs(roles["action"])
        if len(next_actions) == len(roles["action"]):
            roles["next_action"] = list(next_actions.values())

    header.pair_observations()
    if "next_observations" not in roles:
        if "observations" not in roles:
            header.refuse_earlier_states()
        header.find_order()
        if "observations" not in roles:
            header.find_unpaired_observations(is_numeric)
        return roles
    try:
        header.find_order()
    except ValueError:  # rows that hold their own next state need no order
        return {role: columns for role, columns in roles.items() if role not in ORDER_ROLES}
    return roles


def _as_list(names: object) -> list[str]:
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    return [str(name) for name in (names if is_many else [names])]  # type: ignore[attr-defined]


class _Header:
    """A table's column names, and the roles that they have been given so far."""

    def __init__(self, names: Sequence[str], options: ColumnOptions) -> None:
        self.names, self.options = names, options
        self.keys, self.stems = list(map(key_of, names)), list(map(stem_of, names))
        self.by_key: dict[str, list[int]] = defaultdict(list)
        for position, key in enumerate(self.keys):
            self.by_key[key].append(position)
        self.roles: Roles = {}
        for role, chosen in options.items():
            if role not in ColumnOptions.__annotations__:
                known = ", ".join(ColumnOptions.__annotations__)
                raise TypeError(f"Unknown option {role!r}. Columns are chosen with: {known}.")
            if chosen is not None and chosen is not False:
                self._choose(role, _as_list(chosen))

    def error(self, problem: str) -> ValueError:
        shown = ", ".join(repr(name[:40]) for name in self.names[:40])
        return ValueError(f"{problem} The columns are {shown}{', …' * (len(self.names) > 40)}.")

    def find_usual(self, role: str) -> None:
        if self.options.get(role) is not None:
            return
        free = [i for i in self._free() if self.names[i].strip() != "T"]  # T is a temperature
        for aliases in map(str.split, ALIASES[role]):
            found = [i for i in free if self.keys[i].replace(" ", "") in aliases]
            if found or role not in MANY_COLUMNS:
                self._require_one(found, role)
            else:
                found = self._by_number([i for i in free if self.stems[i] in aliases])
                self._require_one({self.stems[i]: i for i in found}.values(), role)
            if found:
                self.roles[role] = found
                return
            # Under a less sure name, a column with a next value is a sensor: r and next_r.
            free = [i for i in free if f"next {self.keys[i]}" not in self.by_key]

    def require_reward(self) -> None:
        found = self.roles.get("reward") or self.roles.get("cost")
        is_chosen = self.options.get("reward") or self.options.get("cost")
        has_cost = any(self.stems[i] in COSTS for i in self._free())
        # Beside a cost, r may be a reference.
        if not found or (has_cost and not is_chosen and self.keys[found[0]] == "r"):
            raise self.error(
                "There is no reward column. Name it with the `reward` option, "
                "or with `cost` if it is to be minimised."
            )

    def find_order(self) -> None:
        advice = ""
        for role, meaning in ORDER_ROLES.items():
            self.find_usual(role)
            if role not in self.roles and self.options.get(role) is None:
                advice += (
                    f" There is no {role} column: name it with `{role}`, "
                    f"or give `{role}=False` if {meaning}."
                )
        if advice:
            raise self.error(
                "There are no next-state columns, such as x and next_x, and rows may be in any "
                "order. Name them with `observations` and `next_observations`, or give the order."
                + advice
            )

    def pairs(self, columns: list[int]) -> dict[int, int]:
        """The column of next values, for each of `columns` that has one."""
        pairs = {}
        for column in columns:
            found = next(filter(None, map(self.by_key.get, self._next_keys(column))), [])
            found = [i for i in found if self.names[i] == f"next_{self.names[column]}"] or found
            self._require_one(found, "next_observations")
            if found:
                pairs[column] = found[0]
        return pairs

    def pair_observations(self) -> None:
        chosen = self.roles.get("observations", [])
        if following := self.roles.get("next_observations"):
            if len(chosen) != len(following):
                raise ValueError(
                    f"`observations` names {len(chosen)} columns and `next_observations` names "
                    f"{len(following)}. Give the same number of each, in the same order."
                )
            return
        pairs = self.pairs(chosen or self._sensors())
        if not chosen:
            self._refuse_half_pairs(pairs)
        elif pairs and (lone := [self.names[i] for i in chosen if i not in pairs]):
            raise self.error(f"{lone[0]!r} has no next-state column: give `next_observations`.")
        owners: dict[int, int] = {}
        for column, partner in pairs.items():
            self._require_one({owners.setdefault(partner, column), column}, "observations")
        if pairs:
            self.roles["observations"] = order = chosen or self._by_number(list(pairs))
            self.roles["next_observations"] = [pairs[i] for i in order]

    def refuse_earlier_states(self) -> None:
        """prev_x may be the state that led to x, or a part of the state beside it."""
        sensors = {self.keys[i]: self.names[i] for i in self._sensors()}
        for key, name in sensors.items():
            if (plain := without(key, EARLIER)) != key and plain in sensors:
                raise self.error(
                    f"If the action leads from {name!r} to {sensors[plain]!r}, name such columns "
                    "with `observations` and `next_observations`. If not, give `observations` "
                    "alone."
                )

    def find_unpaired_observations(self, is_numeric: Callable[[int], bool]) -> None:
        sensors = self._sensors()
        found = [i for i in sensors if self.keys[i].split()[0] in STATES]
        found = found or [i for i in sensors if is_numeric(i) and self.names[i].strip() != "t"]
        if not found:
            raise self.error("There are no observations. Name them with `observations`.")
        self.roles["observations"] = self._by_number(found)

    def _choose(self, role: str, chosen: list[str]) -> None:
        if not chosen or (len(chosen) > 1 and role not in MANY_COLUMNS):
            raise ValueError(f"`{role}` cannot be {len(chosen)} columns: got {chosen}.")
        self.roles[role] = []
        for name in chosen:
            found = self.by_key.get(key_of(name), [])
            found = [i for i in found if self.names[i] == name] or found
            if len(found) != 1:
                how_many = "More than one column" if found else "No column"
                raise self.error(f"{how_many} is called {name!r}, which `{role}` asks for.")
            self.roles[role] += found

    def _next_keys(self, column: int) -> list[str]:
        """What the column of its next values may be called, the surest name first."""
        key, name = self.keys[column], self.names[column].casefold()
        keys = [f"next {key}"]
        if (plain := without(key, EARLIER | PRESENT)) not in self.by_key:
            keys.append(f"next {plain}")  # old_x and new_x
        if name.endswith(("_k", "_t")):
            keys += [f"{key} {name[-1]} 1", f"{key} kp 1"]  # x_k and x_k1
        if key in {*STATES, "s"} and f"{key} 1" not in self.by_key:
            keys += [f"{key} 2", f"n{key}", f"{key}p"]  # s and s2, ns or sp
        return keys

    def _refuse_half_pairs(self, pairs: dict[int, int]) -> None:
        """A sensor left out over a missing or mistyped column would change the result."""
        paired_stems = {self.stems[i] for i in pairs}
        left = sorted(set(self._sensors()) - set(pairs) - set(pairs.values()))
        left_keys = {self.keys[i] for i in left}
        for column in left:
            words = self.keys[column].split()
            next_word = set(difflib.get_close_matches("next", words, n=1, cutoff=0.75))
            rest = without(self.keys[column], next_word)
            is_lone = words[0] == "next" and rest not in self.by_key
            is_mistyped = next_word and rest in left_keys
            is_half = (is_lone or is_mistyped) and stem_of(rest) not in BOOKKEEPING
            if is_half or self.stems[column] in paired_stems:
                raise self.error(
                    f"Column {self.names[column]!r} is half of a pair such as x and next_x. "
                    "Add or rename its partner, or give the `observations` option."
                )

    def _free(self) -> list[int]:
        taken = {column for columns in self.roles.values() for column in columns}
        return [column for column in range(len(self.names)) if column not in taken]

    def _sensors(self) -> list[int]:
        return [column for column in self._free() if self.stems[column] not in BOOKKEEPING]

    def _by_number(self, columns: list[int]) -> list[int]:
        """Numbered columns such as obs_0, obs_1, … go by number; others stay as they are."""
        if len({self.stems[i] for i in columns}) > 1:
            return columns
        return sorted(columns, key=lambda i: [word.zfill(12) for word in self.keys[i].split()])

    def _require_one(self, columns: Iterable[int], role: str) -> None:
        if len(names := [repr(self.names[i]) for i in sorted(columns)]) > 1:
            listed = " and ".join(names[:5])
            raise ValueError(f"Columns {listed} could each be `{role}`. Choose with that option.")
