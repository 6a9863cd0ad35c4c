"""How an agent chooses actions while it learns."""
