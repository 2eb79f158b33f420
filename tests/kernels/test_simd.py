import numpy as np
import pytest

from rnn_kernels.codegen import elementary, simd
from rnn_kernels.codegen.jit import jit


@jit
def operations(a, out):
    x, y = simd.load(a, 0, 8), simd.load(a, (1, 0), 8)
    simd.store(out, 0, simd.fma(x, y, 1) - 2.5 / y + -abs(x) * a[0, 0])
    simd.store(out, (1, 0), simd.select((x > y) & ~(y >= 1) | (x == -1), x, 0.0))
    simd.store(out, (2, 0), simd.minimum(x, y) + simd.sqrt(simd.maximum(y, 0)))
    x += simd.splat(a[1, 1], 8)
    masks = simd.reduce_any(y > 1), simd.reduce_any(y > 9)
    return simd.reduce_sum(simd.load(a, 1, 7)), x[2], masks


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectors_agree_with_numpy(dtype):
    a = np.array([[3, -1, 2, 0.5, -4, 7, 0, 1], [2, -2, 0.5, 4, 1, -8, 0.25, 9]], dtype)
    (x, y), out = a, np.empty((3, 8), dtype)
    assert operations(a, out) == (x[1:].sum(), x[2] - 2, (True, False))
    chosen = np.where((x > y) & ~(y >= 1) | (x == -1), x, 0)
    expected = x * y + 1 - 2.5 / y - abs(x) * 3, chosen, np.minimum(x, y) + np.sqrt(y.clip(0))
    np.testing.assert_allclose(out, expected, rtol=1e-6)


@jit
def functions(a):
    for i in range(0, a.shape[1], 8):
        simd.store(a, (0, i), elementary.exp(simd.load(a, (0, i), 8)))
        simd.store(a, (1, i), elementary.tanh(simd.load(a, (1, i), 8)))
        simd.store(a, (2, i), elementary.sigmoid(simd.load(a, (2, i), 8)))
        simd.store(a, (3, i), elementary.log10(simd.load(a, (3, i), 8)))


def both(x):
    """Our exp, tanh, sigmoid and log10, and NumPy's in extended precision."""
    found, wide = np.tile(x, (4, 1)), x.astype(np.longdouble)
    functions(found)
    with np.errstate(all="ignore"):
        wanted = np.exp(wide), np.tanh(wide), 1 / (1 + np.exp(-wide)), np.log10(wide)
        return found, np.array(wanted).astype(x.dtype)


@pytest.mark.parametrize(("dtype", "ulps"), [(np.float32, 16), (np.float64, 4)])
def test_elementary_functions_are_near_rounding(dtype, ulps):
    rng = np.random.default_rng(0)
    x = [rng.uniform(-70, 70, 8000), *(rng.normal(size=8000) * scale for scale in (1, 1e-9))]
    x = np.concatenate([*x, 1 + rng.normal(size=8000) * 1e-4]).astype(dtype)
    np.testing.assert_allclose(*both(x), rtol=ulps * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_at_the_extremes(dtype):
    limits = np.finfo(dtype)
    x = [np.nan, np.inf, -np.inf, 0, limits.max, limits.min, limits.smallest_subnormal * 5, -1000]
    found, wanted = both(np.array(x, dtype))
    np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-33)


def test_vector_functions_refuse_to_run_in_python():
    with pytest.raises(TypeError, match="compiled kernels"):
        simd.splat(1.0, 8)
