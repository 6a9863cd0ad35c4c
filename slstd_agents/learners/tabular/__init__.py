"""Learning one value for each discrete state and action."""
