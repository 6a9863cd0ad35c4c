"""Planner's step response, beside LQR's on a servo and a tuned PI's on a heater.

    python scripts/examples/step_response.py

It learns each plant from 2,000 steps, prints the costs, and writes step_response.png.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.plants import Heater, Servo

from slstd_agents import Planner

STEPS = 2_000
# A plant, its classical controller's name, the step, and the labels of its output and its input.
CASES = (
    (Servo(), "LQR", {"state": [-1.0, 0.0]}, "Angle (rad)", "Voltage (V)"),
    (Heater(), "PI", {"error": 5.0}, "Temperature rise (K)", "Valve (%)"),
)


def step_response(plant, policy, step):
    """The output's change and the input at each sample, and the episode's cost."""
    obs, _ = plant.reset(seed=1, options=step)
    outputs, inputs, cost, is_heater = [], [], 0.0, isinstance(plant, Heater)
    for _ in range(plant.LENGTH):
        outputs.append(plant.measured if is_heater else obs[0])
        action = policy(obs)
        obs, reward, *_ = plant.step(action)
        inputs.append(plant.valves[-1] if is_heater else action[0])
        cost -= reward
    return np.array(outputs) - outputs[0], inputs, cost


figure = Figure(figsize=(9, 4.8), layout="constrained")
columns = figure.subplots(2, len(CASES), sharex="col").T
for (upper, lower), (plant, classical, step, output, actuator) in zip(columns, CASES, strict=True):
    agent = Planner(plant.observation_space, plant.action_space, seed=100).learn(plant, STEPS)
    seconds, title = plant.DT * np.arange(plant.LENGTH), type(plant).__name__
    for name, policy, look in (
        ("Planner", agent.greedy_policy(), {"color": "#d55e00", "linewidth": 2}),
        (classical, plant.reference, {"color": "#222222", "linewidth": 1.2, "linestyle": "--"}),
    ):
        outputs, inputs, cost = step_response(plant, policy, step)
        print(f"{title}: {name} costs {cost:.3g}")
        upper.plot(seconds, outputs, label=f"{name}, cost {cost:.3g}", **look)
        lower.step(seconds, inputs, where="post", **look)
    upper.set(title=title, ylabel=output)
    upper.legend(frameon=False, loc="lower right")
    lower.set(xlabel="Time (s)", ylabel=actuator)
    for axes in (upper, lower):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
figure.savefig("step_response.png", dpi=130)
