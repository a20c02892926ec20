"""Recording a PyTorch function as a list of aten operations."""
