"""The source papers' experiments. Each `run(out, ...)` fills that folder and returns its tables."""
