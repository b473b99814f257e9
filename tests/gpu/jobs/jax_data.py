"""Data parallel in JAX, with a process for each rank. It has the faults of the host only."""

import os

import jax
import jax.numpy as jnp
import loop
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

WIDTH, BATCH = 256, 64

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
address = f"127.0.0.1:{loop.flags.port}"
jax.distributed.initialize(address, loop.WORLD, loop.RANK, [0], coordinator_bind_address=address)
mesh = Mesh(np.array(jax.devices()), ("data",))


def place(array, *axes):
    return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec(*axes)), array)


inputs = place(np.random.default_rng(loop.RANK).random((BATCH, WIDTH), np.float32), "data")
weights = place(np.ones(WIDTH, np.float32))


@jax.jit
def descend(weights, inputs):
    loss, gradient = jax.value_and_grad(lambda w: jnp.mean(jnp.square(inputs * w)))(weights)
    return weights - 0.01 * gradient, loss


def step():
    global weights
    weights, loss = descend(weights, inputs)
    return loss


loop.train(step)
loop.say("done")
