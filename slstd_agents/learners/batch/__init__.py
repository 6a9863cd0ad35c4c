"""Learners that keep their transitions, and solve over them again."""
