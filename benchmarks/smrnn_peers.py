"""The same online training in JAX and in plain Numba loops, for benchmarks/smrnn.py."""

import jax
import jax.numpy as jnp
import numpy as np
from numba import njit

jax.config.update("jax_enable_x64", True)  # float32 stays float32


def jax_epoch(segment, rate, momentum, lookup=False, unroll=1):
    """One compiled call trains many networks for an epoch; a sequence's segments step together.

    Symbols enter by a product with their code or, with `lookup`, by picking columns.
    """

    def loss(w, sequence, target):
        if sequence.ndim == 2:
            drive = sequence @ w["xu"].T
        elif lookup:
            drive = 2 * w["xu"].T[sequence] - w["xu"].sum(1)
        else:
            code = 2 * jax.nn.one_hot(sequence, w["xu"].shape[1], dtype=target.dtype) - 1
            drive = code @ w["xu"].T
        drive = drive.reshape(-1, segment, len(w["xx"])).swapaxes(0, 1)

        def level(recurrent, start, drives):
            def step(state, drive):
                return jax.nn.sigmoid(drive + state @ recurrent.T), None

            first = jnp.broadcast_to(jax.nn.sigmoid(start), drives.shape[1:])
            return jax.lax.scan(step, first, drives, unroll=unroll)[0]

        tails = level(w["xx"], w["a_x"], drive)
        y = level(w["yy"], w["a_y"], tails @ w["yx"].T)
        return 0.5 * jnp.sum((jax.nn.sigmoid(w["zy"] @ y) - target) ** 2)

    def epoch(weights, inputs, targets):
        def update(carry, example):
            w, v = carry
            error, g = jax.value_and_grad(loss)(w, *example)
            v = jax.tree.map(lambda v, g: momentum * v - rate * g, v, g)
            return (jax.tree.map(jnp.add, w, v), v), error

        start = weights, jax.tree.map(jnp.zeros_like, weights)
        (weights, _), errors = jax.lax.scan(update, start, (inputs, targets))
        return weights, 2 * errors.mean()

    return epoch


@njit(fastmath=True)
def _forward(recurrent, start, states):
    """`states[1:]` holds each step's drive on the way in, and its state on the way out."""
    one = start.dtype.type(1)
    for i in range(len(start)):
        states[0, i] = one / (one + np.exp(-start[i]))
    for t in range(1, len(states)):
        for i in range(len(start)):
            total = states[t, i]
            for j in range(len(start)):
                total += recurrent[i, j] * states[t - 1, j]
            states[t, i] = one / (one + np.exp(-total))


@njit(fastmath=True)
def _backward(recurrent, states, deltas, step, start_step):
    """From the error in the last row of `deltas`, fills the others."""
    for t in range(len(states) - 1, 0, -1):
        deltas[t - 1] = 0
        for i in range(len(recurrent)):
            deltas[t, i] = delta = deltas[t, i] * (states[t, i] - states[t, i] ** 2)
            for j in range(len(recurrent)):
                deltas[t - 1, j] += delta * recurrent[i, j]
                step[i, j] += delta * states[t - 1, j]
    for i in range(len(recurrent)):
        start_step[i] += deltas[0, i] * (states[0, i] - states[0, i] ** 2)


@njit(fastmath=True)
def _update(weights, velocity, momentum):
    w, v = weights.ravel(), velocity.ravel()
    for i in range(len(w)):
        w[i] += v[i]
        v[i] *= momentum


@njit(fastmath=True)
def plain_epoch(weights, velocities, inputs, targets, segment, rate, momentum):
    """Plain loops, for one output. `xu` is [sender][receiver], so that a symbol picks a row."""
    xu, xx, yx, yy, zy, a_x, a_y = weights
    v_xu, v_xx, v_yx, v_yy, v_zy, v_ax, v_ay = velocities
    n, segments, one = len(xx), inputs.shape[1] // segment, xx.dtype.type(1)
    x, y = np.empty((segments, segment + 1, n), xx.dtype), np.empty((segments + 1, n), xx.dtype)
    dx, dy, total, squares = np.empty_like(x[0]), np.empty_like(y), np.empty_like(a_x), 0.0
    for k in range(len(inputs)):
        total[:] = 0
        if inputs.ndim == 2:
            for c in range(len(xu)):
                for i in range(n):
                    total[i] += xu[c, i]
        for s in range(segments):
            for t in range(segment):
                u = inputs[k, s * segment + t]
                if inputs.ndim == 2:
                    for i in range(n):
                        x[s, t + 1, i] = xu[u, i] + xu[u, i] - total[i]
                else:
                    x[s, t + 1] = 0
                    for c in range(len(xu)):
                        for i in range(n):
                            x[s, t + 1, i] += u[c] * xu[c, i]
            _forward(xx, a_x, x[s])
            for i in range(n):
                drive = one - one
                for j in range(n):
                    drive += yx[i, j] * x[s, segment, j]
                y[s + 1, i] = drive
        _forward(yy, a_y, y)
        z = one / (one + np.exp(-np.sum(zy[0] * y[segments])))
        squares += (z - targets[k, 0]) ** 2
        delta = -rate * (z - targets[k, 0]) * z * (one - z)
        for i in range(n):
            dy[segments, i] = delta * zy[0, i]
            v_zy[0, i] += delta * y[segments, i]
        _backward(yy, y, dy, v_yy, v_ay)
        total[:] = 0
        for s in range(segments):
            dx[segment] = 0
            for i in range(n):
                for j in range(n):
                    dx[segment, j] += dy[s + 1, i] * yx[i, j]
                    v_yx[i, j] += dy[s + 1, i] * x[s, segment, j]
            _backward(xx, x[s], dx, v_xx, v_ax)
            for t in range(segment):
                u = inputs[k, s * segment + t]
                if inputs.ndim == 2:
                    for i in range(n):
                        v_xu[u, i] += dx[t + 1, i] + dx[t + 1, i]
                        total[i] += dx[t + 1, i]
                else:
                    for c in range(len(xu)):
                        for i in range(n):
                            v_xu[c, i] += u[c] * dx[t + 1, i]
        if inputs.ndim == 2:
            for c in range(len(xu)):
                for i in range(n):
                    v_xu[c, i] -= total[i]
        for w, v in (xu, v_xu), (xx, v_xx), (yx, v_yx), (yy, v_yy), (zy, v_zy):
            _update(w, v, momentum)
        _update(a_x, v_ax, momentum)
        _update(a_y, v_ay, momentum)
    return squares / len(inputs)
