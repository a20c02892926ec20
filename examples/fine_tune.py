"""Supervised fine-tuning: a frozen backbone, and a new head that learns from labelled rows.

    python examples/fine_tune.py labelled.npz
    gradpack export --like labelled.npz --model examples/fine_tune.py:model --loss examples/fine_tune.py:loss
    gradpack simulate --transitions labelled.npz --model examples/fine_tune.py:model --loss examples/fine_tune.py:loss

The first command makes up some rows. A label travels in `action`, as a branch with one choice per class.
"""

import sys

import numpy as np
from torch import nn

FEATURES, CLASSES = 8, 3


def model():
    # A real backbone would load its trained weights here, or get them from --weights.
    backbone = nn.Sequential(nn.Linear(FEATURES, 64), nn.LayerNorm(64), nn.GELU()).requires_grad_(False)
    return nn.Sequential(backbone, nn.Dropout(0.1), nn.Linear(64, CLASSES))


def loss(model, batch):
    return nn.functional.cross_entropy(model(batch["obs_0"]), batch["action"][:, 0].long())


def write_rows(path, rows=2000):
    """Points scattered about one centre per class. Each row is an episode of its own, with no reward."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=rows)
    points = np.float32(2 * np.eye(CLASSES, FEATURES)[labels] + random.normal(0, 0.6, (rows, FEATURES)))
    np.savez(path, obs=points, next_obs=points, action=labels, reward=np.zeros(rows), done=np.ones(rows))


if __name__ == "__main__":
    write_rows(sys.argv[1])
