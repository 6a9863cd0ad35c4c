"""The flash and stack that exported controllers take on a Cortex-M4 with its floating-point unit.

    apt install gcc-arm-none-eabi libnewlib-arm-none-eabi
    python scripts/benchmarks/cortex_m4.py
    python scripts/benchmarks/cortex_m4.py policy.npz

Without saved agents or policies to measure, it trains a few. Each is linked into a program that
only calls `act` and `far_readings`, so flash includes the weights and what they need of the C
libraries. Nothing is run on a device.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared import plants  # noqa: F401  (importing registers them)
from shared.markdown import print_header, print_row
from shared.options import new_parser

from slstd_agents import AGENTS, load

TRAINED = (
    ("planner", "plant/Servo-v0", 2_000),
    ("planner", "plant/Quadrotor-v0", 2_000),
    ("planner", "Pendulum-v1", 1_000),
    ("actor-critic", "Pendulum-v1", 15_000),
    ("fitted-q", "CartPole-v1", 3_000),
)
TOOL = "arm-none-eabi-"
TARGET = "-mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard"
# -g writes the table of stack frames.
FLAGS = "-std=c99 -Os -g -Wall -Wextra -Werror -nostartfiles --specs=nano.specs"
LINKING = "-lm -Wl,--gc-sections,--entry=control"
PROGRAM = """
#include "pilot.h"
int control(const void *obs, void *action) {
    return pilot_far_readings(obs) > 0 ? -1 : pilot_act(obs, NULL, action);
}
"""


def run_tool(command, folder):
    return subprocess.check_output(f"{TOOL}{command}".split(), cwd=folder, text=True)


def stack_bound(frames):
    """The sum of every linked function's frame. None is recursive, so no chain of calls is deeper.

    The linker leaves the frames of the functions that it drops at address 0.
    """
    functions = re.findall(r"FDE cie=\w+ pc=(\w+)\.\.(.*?)\n\n", frames + "\n\n", re.DOTALL)
    return sum(
        max(map(int, re.findall(r"r13\+(\d+)", table)), default=0)
        for address, table in functions
        if int(address, 16)
    )


def measure(policy, precision):
    """Bytes of flash, of static RAM and of stack, and whether doubles are emulated."""
    with tempfile.TemporaryDirectory() as folder:
        policy.export(Path(folder, "pilot.h"), precision=precision)
        Path(folder, "main.c").write_text(PROGRAM)
        run_tool(f"gcc {TARGET} {FLAGS} main.c -o main.elf {LINKING}", folder)
        text, data, bss = map(int, run_tool("size main.elf", folder).splitlines()[1].split()[:3])
        stack = stack_bound(run_tool("objdump --dwarf=frames-interp main.elf", folder))
        return text + data, data + bss, stack, "__aeabi_d" in run_tool("nm main.elf", folder)


def trained():
    for name, env_id, steps in TRAINED:
        with gym.make(env_id) as env:
            agent = AGENTS[name](env.observation_space, env.action_space, seed=100)
            yield f"`{name}` on {env_id}, {steps:,} steps", agent.learn(env, steps)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="saved agents or policies")
    files = parser.parse_args().files
    if not shutil.which(f"{TOOL}gcc"):
        parser.error(f"{TOOL}gcc is not on the path; Debian has it in gcc-arm-none-eabi")
    print(run_tool("gcc --version", ".").splitlines()[0], end="\n\n")
    print_header("Policy", "Precision", "Flash", "Static RAM", "Stack, at most", "Emulates doubles")
    for label, source in ((file, load(file)) for file in files) if files else trained():
        policy = source.greedy_policy() if hasattr(source, "greedy_policy") else source
        for precision in ("single", "double"):
            *sizes, emulates = measure(policy, precision)
            cells = [f"{size:,} B" for size in sizes]
            print_row(label, precision, *cells, "yes" if emulates else "no")


if __name__ == "__main__":
    main()
