"""PyTorch's side of verification."""
