"""JAX with optax: one update per call, and many in one `scan`."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax import numpy as jnp

from benchmarks.speed.contestants import Contestant
from benchmarks.speed.workloads import GAMMA, LR, TARGET_UPDATE, Workload, load_batches, load_weights

SCANNED = 48
ADAM = optax.adam(LR)


def q_values(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    for place in range(0, len(weights), 2):
        weight, bias = weights[place : place + 2]
        if weight.ndim == 4:
            stride = weight.shape[2] // 2
            x = jax.nn.leaky_relu(jax.lax.conv(x, weight, (stride, stride), "VALID") + bias[:, None, None])
        else:
            x = x.reshape(len(x), -1) @ weight.T + bias
            x = jax.nn.relu(x) if place + 2 < len(weights) else x
    return x


def step(carried: Any, batch: dict[str, jax.Array]) -> tuple[Any, jax.Array]:
    weights, target, moments = carried
    wanted = batch["reward"] + GAMMA * (1 - batch["done"]) * q_values(target, batch["next_obs_0"]).max(1, keepdims=True)

    def loss(given: list[jax.Array]) -> jax.Array:
        taken = jnp.take_along_axis(q_values(given, batch["obs_0"]), batch["action"].astype(int), axis=1)
        return optax.huber_loss(taken, wanted).mean()

    value, gradient = jax.value_and_grad(loss)(weights)
    change, moments = ADAM.update(gradient, moments)
    weights = optax.apply_updates(weights, change)
    due = moments[0].count % TARGET_UPDATE == 0
    return (weights, [jnp.where(due, new, old) for new, old in zip(weights, target, strict=True)], moments), value


def scan(workload: Workload, folder: Path) -> Contestant:
    columns = ("obs_0", "next_obs_0", "action", "reward", "done")
    batches = [{name: jnp.array(batch[name]) for name in columns} for batch in load_batches(folder)]
    weights, target = ([jnp.array(values) for values in load_weights(folder)] for _ in range(2))
    carried, seen = (weights, target, ADAM.init(weights)), batches[0]["obs_0"][:1]
    one, choose = jax.jit(step, donate_argnums=0), jax.jit(lambda weights, x: q_values(weights, x).argmax(1))
    many = jax.jit(lambda start, stacked: jax.lax.scan(step, start, stacked), donate_argnums=0)
    stacked = {}

    def update(number: int) -> None:
        nonlocal carried
        carried, loss = one(carried, batches[number % len(batches)])
        loss.block_until_ready()

    def burst() -> int:
        nonlocal carried, stacked
        stacked = stacked or {
            name: jnp.stack([batches[i % len(batches)][name] for i in range(SCANNED)]) for name in columns
        }
        carried, losses = many(carried, stacked)
        losses.block_until_ready()
        return SCANNED

    def flat() -> np.ndarray:
        return np.concatenate([np.ravel(values) for values in carried[0]])

    return Contestant(update, flat, lambda: choose(carried[0], seen).block_until_ready(), burst)


def jit(workload: Workload, folder: Path) -> Contestant:
    return scan(workload, folder)._replace(burst=None)
