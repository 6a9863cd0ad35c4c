"""Learners that use each transition once."""
