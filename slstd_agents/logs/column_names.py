"""The usual names of a log's columns, and one spelling for each name."""

import re

# Each role's names, the surest group first. Case, spacing and units do not count.
ALIASES = {
    "action": ("action actions act actiontaken actionid actionindex", "control a u"),
    "reward": ("reward rewards rew", "r"),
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
    "episode": (
        "episode episodeid episodeindex episodenumber ep",
        "recordedepisode",
        "trajectory traj trial run",
    ),
    "step": (
        "step stepid stepindex stepnumber timestep",
        "recordedstep",
        "time t",
        "timestamp datetime k",
    ),
}
STATES = {"obs", "observation", "observations", "state", "states"}
COSTS = {"cost", "costs", "stagecost", "penalty"}
# Numbers that are no part of the state.
BOOKKEEPING = {
    *("", "unnamed", "index", "id", "row", "sample", "seed", "globalstep"),
    *("time", "timestamp", "date", "datetime", "walltime", "elapsed", "elapsedtime"),
    *("return", "episodereturn", "totalreward", "cumulativereward", "logprob", "epsilon", "qvalue"),
    *" ".join(ALIASES["episode"][:2] + ALIASES["step"][:2]).split(),
}
EARLIER = {"old", "prev", "previous", "last"}
PRESENT = {"current", "curr", "cur"}
LATER = {"next", "new", "prime"}

_RESPELLINGS = (
    (r"(?i)(?<=[\W_])([knt]\s*\+\s*|tp)1\b", "next"),  # x(k+1)
    (r"(?<=[\W_])[knt]\s*-\s*1\b", "prev"),  # x(k-1)
    (r"[(\[](?!\d+[)\]]|\s*(next|prev)\b)[^()\[\]]*[)\]]", " "),  # units, and the k of x(k)
    (r"(?<=[a-z])(?=[A-Z])", " "),  # nextAngle
    (r"(?i)^\s*next|next\s*$|['′’]", " next "),  # nextx, x'
)
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "ghijklmopq")


def key_of(name: str) -> str:
    """The name as lower-case words: `Next X (m)`, `x'` and `x(k+1)` are all "next x"."""
    # A Dict's key, as in obs{goal}, becomes one word that matches only itself.
    name = re.sub(
        r"(?<!_)\{[^{}]*\}", lambda key: key[0].encode().hex().translate(_DIGITS_AS_LETTERS), name
    )
    for pattern, replacement in _RESPELLINGS:
        name = re.sub(pattern, replacement, name)
    words = re.findall(r"[^\W\d_]+|\d+", name.casefold())
    rest = [word for word in words if word not in LATER]
    is_later = len(rest) < len(words)
    if len(rest) > 1 and rest[-1] in ("t", "k"):  # x_t
        rest.pop()
    return " ".join(["next", *rest] if is_later else rest)


def stem_of(name: str) -> str:
    """The name's letters, which `obs_0` and `obs_1` share."""
    return re.sub(r"[\d ]", "", key_of(name))


def without(key: str, words: set[str]) -> str:
    return " ".join(word for word in key.split() if word not in words)
