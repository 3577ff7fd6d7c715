import math
from typing import NamedTuple

import numba
import numpy as np
import pytest
import scipy.stats

from pgenvs.kernels import arrays, blas, intrinsics, jit, noise, table
from pgenvs.kernels.lanewise import LaneFunction


def lanewise(function, *points, **options):
    """Compile a function of x, and return its results without any help from Python."""
    none = np.zeros((len(points[0]), 0))
    arguments = [none, np.column_stack(points), none, none]
    with np.errstate(all="ignore"):
        size = len(function(arguments[1][0]))
    compiled = LaneFunction(
        lambda p, x, u, z: function(x), [a[:0] for a in arguments], "f" * size, lambda: "", **options
    )
    assert compiled.formula is not None, compiled.slow_because
    given = compiled._arrays(arguments)
    table.call_from_python(compiled.entry.address, given)
    return given[-1]


@pytest.mark.parametrize("lanes", [1, 37, 20_000])
def test_elementary_functions_match_numpy(lanes):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(lanes) * 10 ** rng.uniform(-9, 5, lanes)
    wide = np.exp(rng.uniform(-740, 709, lanes))
    sine, cosine, tanh, exp, log = lanewise(
        lambda x: (np.sin(x[0]), np.cos(x[0]), np.tanh(x[0]), np.exp(x[0]), np.log(x[1])), x, wide
    )
    np.testing.assert_allclose([sine, cosine], [np.sin(x), np.cos(x)], atol=1e-15, rtol=0)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose([tanh, exp, log], [np.tanh(x), np.exp(x), np.log(wide)], rtol=2e-15, atol=1e-307)


def test_logarithms_at_the_edges():
    found = lanewise(np.log, np.array([0, -1, np.inf, np.nan, 1, 1 + 1e-12, 5e-324, 1.7e308]))[0]
    np.testing.assert_allclose(
        found, [-np.inf, np.nan, np.inf, np.nan, 0, math.log(1 + 1e-12), -744.4400719213812, 709.7268368932282]
    )


def branches(x):
    a, b = x
    if a > 0 and b < 0.5:
        b = -b
    out = np.zeros(3)
    out[0], out[1] = max(a, b, -1) + min([a, b]), math.sqrt(a) if a > 0 else float(abs(b))
    out[2] += np.array([a, b], dtype=float).sum()
    return out


@pytest.mark.parametrize(
    "function",
    [
        branches,
        lambda x: (
            np.interp(x[0], [-1, 0, 2], [3, 1, 5]),
            np.polyval([1, 2, 3], x[1]),
            np.heaviside(x[0], 0),
            round(x[1]),
        ),
        lambda x: (x[0] % 0.7, x[0] // 0.7, x[0] ** 3, x[0] ** -2, abs(x[0]) ** 1.3, 2 ** x[0], abs(x[1]) ** x[0]),
        lambda x: (math.atan2(*x), math.erf(x[0]), math.tan(x[0]), math.hypot(*x), math.copysign(*x), math.fmod(*x)),
        lambda x: np.concatenate([np.sign(x), np.clip(x, -0.3, 0.8), np.where(x > 0, x, 2 * x), np.rint(3 * x)]),
        lambda x: np.hstack([np.sinh(x), np.arcsin(np.tanh(x)), np.maximum(x, 0), np.ceil(x), np.log1p(x * x)]),
        lambda x: np.linalg.solve(np.array([[x[0], 1], [x[1], -2 - x[0] ** 2]]), [1, x[0]]),
        lambda x: [np.linalg.norm(x), np.dot(x, x[::-1]), np.max(x), x.mean(), x @ np.diag([1, 2]) @ x, np.prod(x)],
    ],
)
def test_a_formula_gives_what_python_gives(function):
    points = np.random.default_rng(0).standard_normal((203, 2))
    np.testing.assert_allclose(lanewise(function, *points.T).T, [function(x) for x in points], rtol=1e-11, atol=1e-13)


class Inner(NamedTuple):
    span: slice
    address: int


class Layout(NamedTuple):
    first: np.ndarray
    inner: Inner
    scale: float
    second: np.ndarray


def test_a_layout_comes_back_by_name_with_every_bit_of_an_address():
    @numba.njit(_nrt=False)
    def read(packed, block, out):
        found = intrinsics.unpack(packed, Layout)
        intrinsics.copy(intrinsics.flat(intrinsics.part(block, found.inner.span)), out)
        return found.inner.address, found.scale * found.second[1], len(found.first), arrays.tanh(found.scale)

    block, out = np.arange(12.0).reshape(4, 3), np.zeros(6)
    packed = arrays.pack(Layout(np.zeros(3), Inner(slice(1, 3), 2**62 + 1), 0.5, np.array([4.0, 6.0])))
    assert read(packed, block, out) == (2**62 + 1, 3.0, 3, pytest.approx(math.tanh(0.5), rel=1e-15))
    assert out.tolist() == block[1:3].ravel().tolist()


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_sum_of_products_is_the_same_in_a_kernel_and_in_python(dtype):
    rng = np.random.default_rng(0)
    A, B, C = (
        rng.standard_normal(shape).astype(dtype) * (1 + 2j if dtype is complex else 1)
        for shape in ((2, 3), (3, 4), (4, 2))
    )
    out = np.full((2, 4), np.nan, dtype)
    numba.njit(lambda out, A, B, C: blas.form(out, (2, C.T), (-3, A, B), C.T)[0, 0])(out, A, B, C)
    np.testing.assert_allclose([out, blas.form(None, (2, C.T), (-3, A, B), C.T)], [3 * C.T - 3 * A @ B] * 2)
    numba.njit(lambda out, B, C: blas.form(out, (C.T, B.T))[0, 0])(small := np.empty((2, 3), dtype), B, C)
    np.testing.assert_allclose(small, C.T @ B.T)


@pytest.mark.parametrize("lanes", [1, 7, 45])
def test_tiles_multiply_any_number_of_lanes(lanes):
    rng = np.random.default_rng(0)
    M, X, out = rng.standard_normal((2, 3, lanes)), rng.standard_normal((3, lanes)), np.ones((2, lanes))
    numba.njit(lambda M, X, out: blas.each_product(M, X, out, 1.0))(M.reshape(6, lanes), X, out)
    np.testing.assert_allclose(out, 1 + np.einsum("rki,ki->ri", M, X))


def test_noise_is_standard_normal_and_independent_across_rows_steps_streams_and_lanes():
    keys = noise.episode_keys(0, np.arange(200_000))
    z = np.hstack([noise.normals(keys, step, stream, 3) for step in (0, 1) for stream in (noise.PLANT, noise.START)])
    assert scipy.stats.kstest(z.ravel(), "norm").pvalue > 1e-4
    assert abs(np.mean(np.abs(z) > 4) / (2 * scipy.stats.norm.sf(4)) - 1) < 0.35
    columns = np.hstack([z[1:], z[:-1, :1]])
    for values in (columns, columns**2):
        assert np.abs(np.corrcoef(values.T) - np.eye(13)).max() < 5 / np.sqrt(len(z))


def test_neighbouring_seeds_share_no_episode():
    assert len(np.unique([noise.episode_keys(seed, np.arange(1000)) for seed in range(10)])) == 10_000


def test_a_kernels_cache_depends_on_every_file_that_it_takes_a_constant_from(tmp_path):
    (tmp_path / "kernel.py").write_text("from .middle import (\n    LIMIT,\n)\n")
    (tmp_path / "middle.py").write_text("from . import limits\nLIMIT = limits.LIMIT\n")
    digests = set()
    for limit in (1, 2):
        (tmp_path / "limits.py").write_text(f"LIMIT = {limit}\n")
        digests.add(jit._digest.__wrapped__(tmp_path / "kernel.py"))
    assert len(digests) == 2
