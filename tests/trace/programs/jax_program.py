"""JAX builds a graph node by node, and sets its nodes when the buffers move."""

import jax
import jax.numpy as jnp


@jax.jit
def layers(x, weight):
    for _ in range(8):
        x = jnp.tanh(x @ weight)
    return x


weight = jnp.ones((256, 256))
results = [layers(jnp.ones((32, 256)) * scale, weight).block_until_ready() for scale in range(20)]
print(float(results[-1][0, 0]))
