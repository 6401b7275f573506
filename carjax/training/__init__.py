"""State, the jitted step, the loop, and what a run writes to disk."""
