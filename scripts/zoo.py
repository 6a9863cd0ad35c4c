"""RL Zoo's own `train` and `enjoy`, with our agents among its algorithms.

python scripts/zoo.py train --algo fitted-q --env CartPole-v1 -f logs
python scripts/zoo.py enjoy --algo fitted-q --env CartPole-v1 -f logs
"""

import sys
from pathlib import Path

import rl_zoo3
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train

from slstd_agents.sb3 import ALGORITHMS

if __name__ == "__main__":
    commands = {"train": train, "enjoy": enjoy}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    command = sys.argv.pop(1)
    rl_zoo3.ALGOS.update(ALGORITHMS)
    if command == "train" and any(word.removeprefix("--algo=") in ALGORITHMS for word in sys.argv):
        # Put first, so that the user's own -c overrides it.
        sys.argv[1:1] = ["-c", str(Path(__file__).with_suffix(".yml"))]
    commands[command]()
