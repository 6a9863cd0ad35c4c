"""Which of a table's columns holds what: chosen by the user, or found by convention."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, TypedDict

from .names import (
    BOOKKEEPING,
    CONVENTIONS,
    COSTS,
    EARLIER,
    PRESENT,
    STATE_STEMS,
    Key,
    key_of,
    stem_of,
    without,
)

Names = str | Sequence[str]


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
_WITHOUT = {
    "episode": "the log is one recording, in which flags mark every reset",
    "step": "the rows are consecutive steps",
}


def header_score(cells: Sequence[str], options: ColumnOptions) -> int:
    """How many of these cells are names that a log's header would have."""
    known = {name for groups in CONVENTIONS.values() for name in " ".join(groups).split()}
    chosen = {key_of(name) for names in options.values() if names for name in _as_list(names)}
    keys = {key_of(cell) for cell in cells if len(cell) < 200}
    return sum(
        key in chosen or stem_of(key) in known or ("next", *key) in keys for key in keys if key
    )


def find_columns(
    names: Sequence[str], options: ColumnOptions, numeric: Sequence[bool] | None = None
) -> dict[str, list[int]]:
    """The positions of each role's columns; `numeric` says which could hold observations."""
    header = _Header(names)
    if options.get("terminated") is False:
        options = {**options, "done": options.get("done") or False}
    if options.get("cost") is not None and options.get("reward") is not None:
        raise ValueError("Give `reward` or `cost`, not both.")
    for role, chosen in options.items():
        if role not in ColumnOptions.__annotations__:
            known = ", ".join(ColumnOptions.__annotations__)
            raise TypeError(f"Unknown option {role!r}. Columns are chosen with: {known}.")
        if chosen is not None and chosen is not False:
            header.choose(role, _as_list(chosen))
    for role in CONVENTIONS:
        if options.get(role) is None and role not in ("reward", "episode", "step"):
            header.find_usual(role)
    if "action" not in header.roles:
        raise header.missing("There is no action column. Name it with the `action` option.")
    if not header.roles.keys() & {"reward", "cost"}:
        header.find_reward()
    ends = header.roles.get("terminated", [])
    if ends and stem_of(header.keys[ends[0]]) in CONVENTIONS["done"][0].split():
        header.roles["done"] = header.roles.pop("terminated")  # it may still mark time limits
    if options.get("next_action") is None:
        header.find_next_action()

    header.pair_observations()
    if "next_observations" in header.roles:
        return {role: at for role, at in header.roles.items() if role not in ("episode", "step")}
    if "observations" not in header.roles:
        header.refuse_earlier_states()
    for role in _WITHOUT:
        if options.get(role) is None:
            header.find_usual(role)
    if lacking := [
        role for role in _WITHOUT if options.get(role) is None and role not in header.roles
    ]:
        raise header.missing(
            "There are no next-state columns, such as x and next_x, and rows may be in any order. "
            "Name them with `observations` and `next_observations`, or give the order. "
            + " ".join(
                f"There is no {role} column: name it with `{role}`, or give `{role}=False` if "
                f"{_WITHOUT[role]}."
                for role in lacking
            )
        )
    if "observations" not in header.roles:
        header.find_unpaired_observations(numeric or [True] * len(names))
    return header.roles


def _as_list(names: object) -> list[str]:
    is_many = hasattr(names, "__iter__") and not isinstance(names, str)
    return [str(name) for name in (names if is_many else [names])]  # type: ignore[attr-defined]


class _Header:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.keys = [key_of(name) for name in names]
        self.roles: dict[str, list[int]] = {}
        self.by_key = defaultdict(list)
        for position, key in enumerate(self.keys):
            self.by_key[key].append(position)

    def free(self) -> list[int]:
        taken = {position for positions in self.roles.values() for position in positions}
        return [position for position in range(len(self.names)) if position not in taken]

    def missing(self, problem: str) -> ValueError:
        shown = ", ".join(repr(name[:40]) for name in self.names[:40])
        return ValueError(f"{problem} The columns are {shown}{', …' * (len(self.names) > 40)}.")

    def choose(self, role: str, chosen: list[str]) -> None:
        if not chosen or (len(chosen) > 1 and role not in MANY_COLUMNS):
            raise ValueError(f"`{role}` cannot be {len(chosen)} columns: got {chosen}.")
        positions = []
        for name in chosen:
            found = [i for i, other in enumerate(self.names) if other == name]
            found = found or self.by_key.get(key_of(name), [])
            if len(found) != 1:
                how_many = "More than one column" if found else "No column"
                raise self.missing(f"{how_many} is called {name!r}, which `{role}` asks for.")
            positions += found
        self.roles[role] = positions

    def find_usual(self, role: str) -> None:
        for rank, group in enumerate(CONVENTIONS[role]):
            usual = group.split()
            free = [i for i in self.free() if self.names[i].strip() != "T"]  # T is a temperature
            if rank:
                # A short name with a next value, such as r and next_r, is a sensor.
                free = [i for i in free if ("next", *self.keys[i]) not in self.by_key]
            if found := [i for i in free if "".join(self.keys[i]) in usual]:
                if len(found) > 1:
                    raise self._ambiguous(found, role)
            elif role in MANY_COLUMNS:
                found = self._in_order([i for i in free if stem_of(self.keys[i]) in usual])
                if len({stem_of(self.keys[i]) for i in found}) > 1:
                    raise self._ambiguous(found, role)
            if found:
                self.roles[role] = found
                return

    def find_reward(self) -> None:
        costs = [i for i in self.free() if stem_of(self.keys[i]) in COSTS]
        self.find_usual("reward")
        found = self.roles.get("reward")
        if not found or (costs and self.keys[found[0]] == ("r",)):  # r may be a reference
            raise self.missing(
                "There is no reward column. Name it with the `reward` option, "
                "or with `cost` if it is to be minimised."
            )

    def find_next_action(self) -> None:
        partners = [self._partner(position) for position in self.roles["action"]]
        if None not in partners:
            self.roles["next_action"] = [i for i in partners if i is not None]

    def pair_observations(self) -> None:
        if "next_observations" in self.roles:
            counts = [
                len(self.roles.get(role, ())) for role in ("observations", "next_observations")
            ]
            if counts[0] != counts[1]:
                raise ValueError(
                    f"`observations` names {counts[0]} columns and `next_observations` names "
                    f"{counts[1]}. Give the same number of each, in the same order."
                )
            return
        chosen = self.roles.get("observations")
        candidates = chosen or [i for i in self.free() if stem_of(self.keys[i]) not in BOOKKEEPING]
        pairs = {i: partner for i in candidates if (partner := self._partner(i)) is not None}
        if not chosen:
            self._refuse_half_pairs(pairs)
        elif pairs and len(pairs) < len(chosen):
            lone = next(self.names[i] for i in chosen if i not in pairs)
            raise self.missing(f"{lone!r} has no next-state column: give `next_observations`.")
        if len(set(pairs.values())) < len(pairs):
            twins = [i for i in pairs if list(pairs.values()).count(pairs[i]) > 1]
            raise self._ambiguous(twins, "observations")
        if pairs:
            self.roles["observations"] = order = chosen or self._in_order(list(pairs))
            self.roles["next_observations"] = [pairs[i] for i in order]

    def _partner(self, position: int) -> int | None:
        key, name = self.keys[position], self.names[position]
        found = self.by_key.get(("next", *key), [])
        if not found and (plain := without(key, EARLIER | PRESENT)) not in self.by_key:
            found = self.by_key.get(("next", *plain), []) if plain else []  # old_x and new_x
        if not found and name.endswith(("_k", "_t")):
            found = [i for i, other in enumerate(self.names) if other in (f"{name}1", f"{name}p1")]
        if not found and len(key) == 1 and key[0] in STATE_STEMS and (*key, "1") not in self.by_key:
            shorthands = (*key, "2"), (f"n{key[0]}",), (f"{key[0]}p",)  # s2, ns, sp
            found = [i for shorthand in shorthands for i in self.by_key.get(shorthand, [])]
        if len(found) > 1:
            exact = [i for i in found if self.names[i] == f"next_{name}"]
            if len(exact) != 1:
                raise self._ambiguous(found, "next_observations")
            found = exact
        return found[0] if found else None

    def _refuse_half_pairs(self, pairs: dict[int, int]) -> None:
        """A sensor left out over a missing or mistyped column would change the result."""
        stems = {stem_of(self.keys[i]) for i in pairs}
        left = set(self.free()) - set(pairs) - set(pairs.values())
        for position in sorted(left):
            key = self.keys[position]
            is_lone_next = key[:1] == ("next",) and key[1:] not in self.by_key
            is_lone_next = is_lone_next and stem_of(key[1:]) not in BOOKKEEPING
            if is_lone_next or self._is_mistyped_next(key, left) or stem_of(key) in stems:
                raise self.missing(
                    f"Column {self.names[position]!r} is half of a pair such as x and next_x. "
                    "Add or rename its partner, or give the `observations` option."
                )

    def _is_mistyped_next(self, key: Key, unused: set[int]) -> bool:
        return len(key) > 1 and any(
            difflib.get_close_matches(word, ["next"], cutoff=0.75)
            and unused.intersection(self.by_key.get(rest, ()))
            for word, rest in ((key[0], key[1:]), (key[-1], key[:-1]))
        )

    def refuse_earlier_states(self) -> None:
        """prev_x may be the state that led to x, or a part of the state beside it."""
        free = {self.keys[i]: self.names[i] for i in self.free()}
        for key, name in free.items():
            plain = without(key, EARLIER)
            if plain != key and plain in free and stem_of(plain) not in BOOKKEEPING:
                raise self.missing(
                    f"If the action leads from {name!r} to {free[plain]!r}, name such columns with "
                    "`observations` and `next_observations`. If not, give `observations` alone."
                )

    def find_unpaired_observations(self, numeric: Sequence[bool]) -> None:
        free = [i for i in self.free() if stem_of(self.keys[i]) not in BOOKKEEPING]
        found = [i for i in free if self.keys[i][0] in STATE_STEMS - {"s"}]
        found = found or [i for i in free if numeric[i] and self.names[i].strip() != "t"]
        if not found:
            raise self.missing("There are no observations. Name them with `observations`.")
        self.roles["observations"] = self._in_order(found)

    def _in_order(self, positions: list[int]) -> list[int]:
        """Numbered columns such as obs_0, obs_1, … go by number; others stay as they are."""
        keys = [self.keys[i] for i in positions]
        if len({stem_of(key) for key in keys}) > 1:
            return positions
        return sorted(positions, key=lambda i: [word.zfill(12) for word in self.keys[i]])

    def _ambiguous(self, positions: list[int], role: str) -> ValueError:
        names = " and ".join(repr(self.names[i]) for i in positions[:5])
        return ValueError(f"Columns {names} could each be `{role}`. Choose with that option.")
