"""Levenberg-Marquardt and BFGS on the penalised mean squared error of a batch.

Both change `weights` in place and never raise the loss. They return the number of steps taken.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.simd import fma, load, reduce_sum, splat
from rnn_kernels.lddn.derivatives import backpropagate, differentiate, empty_tangents
from rnn_kernels.lddn.forward import Batch, run
from rnn_kernels.lddn.linear import transitions
from rnn_kernels.lddn.sketching import sketch_rows
from rnn_kernels.lddn.structure import Floats, Wiring

CHUNK = 128  # time steps of the Jacobian held at once
FIRST_DAMPING, LEAST_DAMPING = 1e-2, 1e-15
MOST_DAMPING = 1e6  # times the trace of J'J, which is huge where the network is unstable
STALLED = 1e-7  # the relative gain at which a run is over
EXACT = 1e-26  # a loss that is all rounding


class Problem(NamedTuple):
    """Minimise SSE / samples + sum(penalty * weights^2) over the free weights."""

    wiring: Wiring
    batch: Batch
    samples: int  # scored outputs
    free: NDArray[np.bool_]
    penalty: Floats
    states: NDArray[np.int64]  # the places whose linearised dynamics must stay stable, if any
    folding: int = 1  # above 1, J'J is estimated from sums of this many steps; see `sketching`


@jit
def stable(wiring: Wiring, weights: Floats, states: NDArray[np.int64]) -> bool:
    """Whether all poles are inside the unit circle: some power of A then has a norm below 1."""
    power = transitions(wiring, weights.reshape(1, -1), states)[0]
    for _ in range(30):
        size = dot(power, power, power.size)
        if not 1 <= size < 1e100:
            return size < 1
        power = power @ power
    return False


@jit(inline=True, _nrt=False)
def dot(a: Floats, b: Floats, n: int) -> float:
    """The dot product of the first n elements."""
    totals = splat(0.0, 8)
    for i in range(0, n - 7, 8):
        totals = fma(load(a, i, 8), load(b, i, 8), totals)
    total = reduce_sum(totals)
    for i in range(n - n % 8, n):
        total += load(a, i, 1)[0] * load(b, i, 1)[0]
    return total


@jit
def loss(problem: Problem, weights: Floats) -> float:
    """The penalised MSE; infinite where the stability constraint is broken. It fills the tape."""
    if len(problem.states) and not stable(problem.wiring, weights, problem.states):
        return np.inf
    total = run(problem.wiring, weights, problem.batch) / problem.samples
    for k, weight in enumerate(weights):
        total += problem.penalty[k] * weight * weight
    return total


@jit
def loss_gradient(problem: Problem, weights: Floats) -> Floats:
    """The gradient of `loss`, which must have been called with the same weights."""
    gradient = np.zeros(len(weights))
    adjoint = np.zeros(problem.batch.tape.size)
    backpropagate(problem.wiring, weights, problem.batch, adjoint, gradient)
    for k, weight in enumerate(weights):
        total = gradient[k] / problem.samples + 2 * problem.penalty[k] * weight
        gradient[k] = total if problem.free[k] else 0.0
    return gradient


@jit(inline=True)
def add_products(rows: Floats, samples: int, system: Floats) -> None:
    product = rows.T @ rows
    for i in range(len(product)):
        for j in range(i + 1):
            system[i, j] += product[i, j] / samples


@jit(inline=True)
def exact_products(problem: Problem, weights: Floats, system: Floats) -> None:
    wiring, t = problem.wiring, 0
    tangents, rows = empty_tangents(wiring), np.empty((CHUNK * len(wiring.outputs), len(system)))
    while t < len(problem.batch.tape):
        t, filled = differentiate(wiring, weights, problem.batch, tangents, t, rows)
        add_products(rows[:filled], problem.samples, system)


@jit(inline=True)
def sketched_products(problem: Problem, weights: Floats, system: Floats) -> None:
    wiring, n, t = problem.wiring, len(weights), 0
    tangents, descent = empty_tangents(wiring), np.zeros(n)
    by = np.zeros(len(tangents.values))
    while t < len(problem.batch.tape):
        rows = np.zeros((CHUNK, n))
        t = sketch_rows(
            wiring, weights, problem.batch, tangents, t, problem.folding, by, rows, descent
        )
        add_products(rows, problem.samples, system)
    for k in range(n):
        system[n, k] = descent[k] / problem.samples


@jit
def normal_equations(problem: Problem, weights: Floats) -> Floats:
    """The lower triangle of [J e]' [J e] / samples, penalty included; zero for fixed weights."""
    n = len(weights)
    system = np.zeros((n + 1, n + 1))
    if problem.folding > 1:
        sketched_products(problem, weights, system)
    else:
        exact_products(problem, weights, system)
    for k in range(n):
        system[k, k] += problem.penalty[k]
        system[n, k] -= problem.penalty[k] * weights[k]
        if not problem.free[k]:
            for j in range(n + 1):
                system[k, j] = system[j, k] = 0.0
    return system


@jit(_nrt=False)
def damped_step(system: Floats, damping: float, factor: Floats, step: Floats) -> None:
    """Solve (J'J + damping I) step = J'e by Cholesky; NaN if rounding has made it indefinite.

    The right-hand side is the last row of `system`, so factoring does the forward substitution.
    """
    n = len(step)
    for j in range(n):
        factor[j, j] = np.sqrt(system[j, j] + damping - dot(factor[j], factor[j], j))
        for i in range(j + 1, n + 1):
            factor[i, j] = (system[i, j] - dot(factor[i], factor[j], j)) / factor[j, j]
    for i in range(n - 1, -1, -1):
        step[i] = factor[n, i] / factor[i, i]
        for j in range(i):
            factor[n, j] -= factor[i, j] * step[i]


@jit(inline=True, _nrt=False)
def move(start: Floats, length: float, direction: Floats, end: Floats) -> None:
    for k in range(len(end)):
        end[k] = start[k] + length * direction[k]


@jit
def levenberg_marquardt(problem: Problem, weights: Floats, iterations: int) -> int:
    """The damping falls tenfold after a step that lowers the loss, and rises tenfold otherwise.

    On a long record, where each try is dear, it changes threefold, and a gain of less than a tenth
    of one sample's share ends the run.
    """
    n, damping, current = len(weights), FIRST_DAMPING, loss(problem, weights)
    change, stalled = (10, STALLED) if problem.folding == 1 else (3, 0.1 / problem.samples)
    factor, step, trial = np.empty((n + 1, n + 1)), np.empty(n), np.empty(n)
    for iteration in range(iterations):
        if not EXACT < current < np.inf:
            return iteration
        system = normal_equations(problem, weights)
        most = MOST_DAMPING
        for k in range(n):
            most += MOST_DAMPING * system[k, k]
        while True:
            damped_step(system, damping, factor, step)
            move(weights, 1.0, step, trial)
            reached = loss(problem, trial)
            if reached < current:
                break
            damping *= change
            if not damping < most:
                return iteration
        move(weights, 1.0, step, weights)
        if current - reached < stalled * current:
            return iteration + 1
        current, damping = reached, max(damping / change, LEAST_DAMPING)
    return iterations


@jit
def bfgs(problem: Problem, weights: Floats, iterations: int) -> int:
    """Each step is at most 1 long, and is halved until it meets Armijo's condition."""
    n, current = len(weights), loss(problem, weights)
    inverse, gradient = np.zeros((n, n)), loss_gradient(problem, weights)
    direction, trial, change, bent = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for k in range(n):
        inverse[k, k] = 1.0
    for iteration in range(iterations):
        for k in range(n):
            direction[k] = -dot(inverse[k], gradient, n)
        descent = dot(direction, gradient, n)
        if not (EXACT < current < np.inf and -np.inf < descent < 0):
            return iteration
        length = min(1.0, 1 / np.sqrt(dot(direction, direction, n)))
        for _ in range(50):
            move(weights, length, direction, trial)
            reached = loss(problem, trial)
            if reached < current + 1e-4 * length * descent:
                break
            length /= 2
        else:
            return iteration
        move(weights, length, direction, weights)
        following = loss_gradient(problem, weights)
        move(following, -1.0, gradient, change)
        current, gradient = reached, following
        curvature = length * dot(direction, change, n)
        if curvature > 0:  # else keep the last estimate
            for k in range(n):
                bent[k] = dot(inverse[k], change, n) / curvature
                direction[k] *= length
            stretch = (1 + dot(change, bent, n)) / curvature
            for i in range(n):
                for j in range(n):
                    inverse[i, j] += (stretch * direction[i] - bent[i]) * direction[j]
                    inverse[i, j] -= direction[i] * bent[j]
    return iterations


OPTIMISERS = {"lm": levenberg_marquardt, "bfgs": bfgs}
