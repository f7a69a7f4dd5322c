"""Replay updates by hand in JAX, in an environment of its own. Prints the seconds of one run's update.

Arguments: the number of runs, the rows of a batch, and the layers' widths. Each run has its own batches.
"""

import os
import sys
import time
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp

UPDATES = 100


def loss(layers: Any, x: Any, y: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    logits = x @ layers[-1][0] + layers[-1][1]
    new, replayed = jnp.split(-jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1), 2)
    return new.mean() + replayed.mean()


def train(x: Any, y: Any, layers: Any, batches: Any) -> Any:
    def update(layers: Any, rows: Any) -> Any:
        gradients = jax.grad(loss)(layers, x[rows], y[rows])
        return jax.tree.map(lambda value, gradient: value - 0.01 * gradient, layers, gradients), None

    return jax.lax.scan(update, layers, batches)[0]


def seconds(work: Any) -> float:
    start = time.process_time()
    jax.block_until_ready(work())
    return time.process_time() - start


def main(runs: int, rows: int, *widths: int) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # so that it starts one thread
    key = jax.random.key(0)
    data = jax.random.uniform(key, (5000, widths[0])), jax.random.randint(key, (5000,), 0, widths[-1])
    layers = [(jax.random.normal(key, (runs, a, b)) / a, jnp.zeros((runs, b))) for a, b in pairwise(widths)]
    batches = jax.random.randint(key, (runs, UPDATES, rows), 0, 5000)
    ways = [
        jax.jit(jax.vmap(train, (None, None, 0, 0))),
        jax.jit(lambda x, y, *own: jax.lax.map(lambda one: train(x, y, *one), own)),
    ]
    best = min(seconds(partial(way, *data, layers, batches)) for way in ways for _ in range(4))
    print(best / runs / UPDATES)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
