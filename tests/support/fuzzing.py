"""Damage saved files at random, then load and use them: `python fuzzing.py FOLDER ROUNDS SEED`.

It runs as a process of its own, on Linux under a memory cap, since compiled code checks no bounds.
With NUMBA_BOUNDSCHECK=1, a stray index fails here even when it would not crash.
"""

import faulthandler
import random
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from samples import SHORT_FITS, as_log, exercise, random_steps, rewrite

from slstd_agents import load
from slstd_agents.defaults import planner

NUMBERS = [0, 1, -1, 2, 3, 255, 2000, 10**6, 2**31, 2**62, -(2**63)]
FLOATS = [0.5, -0.5, 1e-300, 1e99, 1e308, -1e308, float("nan"), float("inf")]
VALUES = [*NUMBERS, *FLOATS, 10**400, None, True, "", "U999999999", "O", [], [10**9] * 3, {}]


def places(node):
    """Each (container, key) in a JSON value."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def damage_header(path, rng):
    def change(header):
        found = list(places(header))
        (node, key), (other, other_key) = rng.choice(found), rng.choice(found)
        if rng.random() < 0.1:
            del node[key]
        else:
            twin = other[other_key]
            node[key] = twin if rng.random() < 0.2 and np.isscalar(twin) else rng.choice(VALUES)
        return key, node.get(key) if isinstance(node, dict) else node

    changes = []
    rewrite(path, lambda header: changes.append(change(header)))
    return changes


def damage_array(path, rng):
    with np.load(path) as file:
        name = rng.choice([name for name in file if name != "header"])
        array = file[name]
    if rng.random() < 0.2 or not array.size:
        rows = np.atleast_1d(array)
        array = rng.choice([None, rows[:0], rows[1:], rows.T, np.concatenate([rows, rows])])
        note = "reshaped"
    else:
        note = rng.choice(NUMBERS + FLOATS * (array.dtype.kind == "f"))
        array.flat[rng.choice([slice(None), rng.randrange(array.size)])] = np.array(note)
    rewrite(path, **{name: array})
    return name, note


def damage_bytes(path, rng):
    content = bytearray(path.read_bytes())
    # The archive's index is at its end.
    place = rng.randrange(rng.choice([0, max(len(content) - 1500, 0)]), len(content))
    content[place : place + rng.choice([1, 4, 100])] = rng.choice([b"", b"\xff" * 4, b"\x01"])
    path.write_bytes(content)
    return place


def spaces_of(subject):
    return [repr(getattr(subject, name, None)) for name in ("observation_space", "action_space")]


def use(path, original):
    """Returns "refused", "diverged" or "used"; anything else is a fault."""
    try:
        loaded = load(path)
    except ValueError as error:
        assert str(path) in str(error) and not isinstance(error.__cause__, MemoryError)
        return "refused"
    try:
        exercise(loaded, 120, like=original)
        if hasattr(loaded, "act"):
            loaded.fit(as_log(random_steps(original, 20)))
    except FloatingPointError, np.linalg.LinAlgError:  # from absurd but finite numbers
        return "diverged"
    except ValueError:
        if spaces_of(loaded) == spaces_of(original):
            raise
        return "refused"  # steps from the original's spaces
    return "used"


def main(folder, rounds, seed):
    files = sorted(Path(folder).glob("*.npz"))
    originals = {file: load(file) for file in files}
    assert all(use(*pair) == "used" for pair in originals.items())  # and everything is compiled
    if sys.platform == "linux":
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[0])
        cap = pages * resource.getpagesize() + 500 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(seed, seed + rounds):
            rng, file = random.Random(number), files[number % len(files)]
            path = Path(shutil.copy(file, scratch))
            damage = rng.choice([damage_header, damage_array, damage_array, damage_bytes])
            print(number, file.name, damage(path, rng), end=" ", flush=True)
            faulthandler.dump_traceback_later(120, exit=True)
            print(use(path, originals[file]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    vars(planner).update(SHORT_FITS)
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
