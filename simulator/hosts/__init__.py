"""The host's side of learning: drawing rows, building feeds, and the two loops. It knows no learner by name."""
