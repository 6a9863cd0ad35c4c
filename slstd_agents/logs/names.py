"""What a column's name means, however it is spelled."""

import re

Key = tuple[str, ...]

# Each role's usual names, the surest group first. Case, spacing and units do not count.
CONVENTIONS = {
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
    "episode": ("episode episodeid episodeindex episodenumber ep", "trajectory traj trial run"),
    "step": ("step stepid stepindex stepnumber timestep", "time t", "timestamp datetime k"),
}
STATE_STEMS = {"obs", "observation", "observations", "state", "states", "s"}
BOOKKEEPING = {"", "unnamed", "index", "id", "row", "time", "timestamp", "date", "seed"}
BOOKKEEPING |= {"return", "episodereturn", "totalreward", "cumulativereward", "logprob"}
BOOKKEEPING |= {*CONVENTIONS["episode"][0].split(), *CONVENTIONS["step"][0].split()}
BOOKKEEPING |= {"datetime", "walltime", "elapsed", "elapsedtime", "globalstep", "sample"}
BOOKKEEPING |= {"epsilon", "qvalue"}
COSTS = {"cost", "costs", "stagecost", "penalty"}
EARLIER = {"old", "prev", "previous", "last"}
PRESENT = {"current", "curr", "cur"}
_LETTERS = str.maketrans("0123456789", "ghijklmopq")


def key_of(name: str) -> Key:
    """A name's lower-case words and numbers, with any way of saying "next" moved to the front."""
    # A Dict's key, as in obs{goal}, is one word that matches only itself.
    name = re.sub(r"(?<!_)\{[^{}]*\}", lambda key: key[0].encode().hex().translate(_LETTERS), name)
    name = re.sub(r"(?<=[\W_])[kn](?=\s*[+-]\s*1\b)", "t", name)  # x(k+1) is x(t+1)
    text = re.sub(r"[(\[](?!\d+[)\]]|t\b|next\b)[^()\[\]]*[)\]]", " ", name)  # units
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold().strip()
    text = re.sub(r"^next|next$|['′’]|(?<=[\W_])t(\s*\+\s*|p)1\b", " next ", text)
    text = re.sub(r"(?<=[\W_])t\s*-\s*1\b", " prev ", text)
    words = re.findall(r"[^\W\d_]+|\d+", text)
    rest = [word for word in words if word not in ("next", "new", "prime")]
    if len(rest) > 1 and rest[-1] in ("t", "k"):  # s_t
        return ("next", *rest[:-1]) if len(rest) < len(words) else tuple(rest[:-1])
    return ("next", *rest) if len(rest) < len(words) else tuple(rest)


def stem_of(key: Key) -> str:
    return "".join(word for word in key if not word.isdigit())


def without(key: Key, words: set[str]) -> Key:
    return tuple(word for word in key if word not in words)
