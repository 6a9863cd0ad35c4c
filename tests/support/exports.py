"""Compiling and loading exported controllers."""

import re
import runpy
import subprocess

import numpy as np

GCC = ["gcc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
REALS = {"double": ("double", np.float64), "single": ("float", np.float32)}
# Reads observations, and writes (far readings, what `act` returns, action) for each.
DRIVER = """
#include <stdio.h>
#include "pilot.h"
int main(void) {
    REAL obs[PILOT_OBSERVATION_SIZE];
    while (fread(obs, sizeof obs, 1, stdin)) {
        ACTION action[PILOT_ACTION_SIZE] = {0};
        double out[2 + PILOT_ACTION_SIZE] = {pilot_far_readings(obs), pilot_act(obs, NULL, action)};
        for (int i = 0; i < PILOT_ACTION_SIZE; i++) out[2 + i] = action[i];
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""


def random_rows(policy, count, rng):
    """Flat observations, some of them far outside their Box."""
    codec, size = policy.observation_codec, (count, policy.observation_codec.size)
    low = np.where(np.isfinite(codec.low), codec.low, -2)
    width = np.where(np.isfinite(codec.high), codec.high, 2) - low
    rows = low + width * rng.uniform(0, 1, size) * rng.choice([1, 1, 1, -3, 30], (count, 1))
    return np.where(
        codec.discrete, low + rng.integers(0, codec.levels + ~codec.discrete, size), rows
    )


def run_header(policy, folder, given, precision="double", driver=DRIVER):
    """The row of doubles that the driver writes for each row that it is given."""
    real, dtype = REALS[precision]
    policy.export(folder / "pilot.h", precision=precision)
    (folder / "main.c").write_text(driver)
    action_type = (folder / "pilot.h").read_text().split("*mask, ")[-1].split(" *action")[0]
    types = f"-DACTION={action_type}", f"-DREAL={real}"
    subprocess.run([*GCC, "-O1", *types, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)
    data = np.asarray(given, dtype).tobytes()
    written = subprocess.run(folder / "main", input=data, capture_output=True, check=True).stdout
    return np.frombuffer(written).reshape(len(given), -1)


def load_python(policy, folder):
    policy.export(folder / "pilot.py")
    return runpy.run_path(str(folder / "pilot.py"))


def assert_has_no_doubles(header):
    """By the compiler's own account of the code, in which every value has its type."""
    tree = header.with_suffix(".tree")
    flags = "-Wdouble-promotion", "-Wunsuffixed-float-constants", "-fkeep-inline-functions"
    output = f"-fdump-tree-gimple={tree}", "-S", "-o", header.with_suffix(".s")
    subprocess.run([*GCC, *flags, *output, "-x", "c", header], check=True)
    assert set(re.findall(r"\b(?:float|double)\b", tree.read_text())) == {"float"}
