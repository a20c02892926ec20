"""The bridge to onnxruntime-training: its artefacts for a learner, and its gradients as a cross-check."""

from exporter.ort_training.peer import cross_check

__all__ = ["cross_check"]
