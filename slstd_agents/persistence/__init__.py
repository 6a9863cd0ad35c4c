"""Saving and loading, and the upgrade of files in earlier formats."""
