"""Turning recorded aten operations into ONNX nodes of rank 2."""
