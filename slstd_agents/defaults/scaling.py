"""Standardising observations. Chosen with the changed tasks of scripts/studies/one_pass.py."""

FARTHEST_INPUT = 10.0  # spreads from the mean, at which a standardised input is cut off
WIDEST_RANGE = 10.0  # the most spreads that a sensor's range may span
EVEN_CENTER_SPREAD = 1.1  # of evenly spread kernel centres, over the data's
