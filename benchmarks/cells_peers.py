"""One epoch of Adam on the standard cells in JAX and PyTorch, for benchmarks/cells.py.

Both take our weights, read the last state, and minimise half the mean squared error.
"""

import jax
import jax.numpy as jnp
import torch

torch.set_num_threads(1)
torch.set_flush_denormal(True)


def _elman(a, b, state):
    return (jnp.tanh(a + b),)


def _gru(a, b, state):
    (a_r, a_z, a_n), (b_r, b_z, b_n) = jnp.split(a, 3, -1), jnp.split(b, 3, -1)
    z = jax.nn.sigmoid(a_z + b_z)
    return ((1 - z) * jnp.tanh(a_n + jax.nn.sigmoid(a_r + b_r) * b_n) + z * state[0],)


def _lstm(a, b, state):
    i, f, g, o = jnp.split(a + b, 4, -1)
    c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def jax_epoch(cell, rate, unroll, hoist):
    """A function of (weights, frames as [batch][time][sequence][feature], targets).

    With `hoist`, the input is multiplied for all steps at once, before the scan.
    """
    update = {"elman": _elman, "gru": _gru, "lstm": _lstm}[cell]

    def loss(w, frames, targets):
        def drive(x):
            return x @ w["weight_ih_l0"].T + w["bias_ih_l0"]

        def step(state, x):
            recurrent = state[0] @ w["weight_hh_l0"].T + w["bias_hh_l0"]
            return update(x if hoist else drive(x), recurrent, state), None

        zeros = jnp.zeros((len(targets), w["weight_hh_l0"].shape[1]), frames.dtype)
        first = (zeros, zeros) if cell == "lstm" else (zeros,)
        last = jax.lax.scan(step, first, drive(frames) if hoist else frames, unroll=unroll)[0][0]
        return jnp.mean((last @ w["readout.weight"].T + w["readout.bias"] - targets) ** 2) / 2

    def adam(carry, batch):
        w, m, v, n = carry
        g = jax.grad(loss)(w, *batch)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
        size, scale = rate / (1 - 0.9**n), 1 / (1 - 0.999**n)
        w = jax.tree.map(lambda w, m, v: w - size * m / (jnp.sqrt(v * scale) + 1e-8), w, m, v)
        return (w, m, v, n + 1), None

    def epoch(weights, frames, targets):
        zeros = jax.tree.map(jnp.zeros_like, weights)
        return jax.lax.scan(adam, (weights, zeros, zeros, jnp.float32(1)), (frames, targets))[0][0]

    return epoch


def torch_epoch(cell, rate, weights, frames, targets):
    """A function of nothing, which returns the recurrent weights."""
    inputs, hidden = frames.shape[-1], weights["readout.weight"].shape[1]
    layer = {"elman": torch.nn.RNN, "gru": torch.nn.GRU, "lstm": torch.nn.LSTM}[cell](
        inputs, hidden
    )
    layer.readout = torch.nn.Linear(hidden, 1)
    layer.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
    optimizer = torch.optim.Adam(layer.parameters(), rate, fused=True)
    batches = list(zip(torch.tensor(frames), torch.tensor(targets), strict=True))

    def epoch():
        for x, target in batches:
            optimizer.zero_grad()
            (torch.nn.functional.mse_loss(layer.readout(layer(x)[0][-1]), target) / 2).backward()
            optimizer.step()
        return layer.weight_hh_l0.detach().numpy()

    return epoch
