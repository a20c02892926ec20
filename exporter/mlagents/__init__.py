"""ML-Agents' files: trainer configurations, checkpoints and inference models."""
