"""Learned dynamics, and the values, policies and search that come from them."""
