"""Ways to learn a value function's parameters from checked, flat transitions."""
