"""Training runs, studies over seeds, videos, pictures and the papers' experiments."""
