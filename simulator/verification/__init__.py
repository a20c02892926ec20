"""Judging a host's calls against PyTorch. docs/verification.md explains the method."""
