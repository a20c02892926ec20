"""Everything that needs no PyTorch."""
