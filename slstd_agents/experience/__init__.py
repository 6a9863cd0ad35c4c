"""Transitions as checked rows of numbers, on their way to a learner."""
