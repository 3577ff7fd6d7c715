import numba
import numpy as np
import scipy.stats

from pgenvs.kernels import elementary, jit, noise


@numba.njit
def _evaluate(points):
    out = np.empty((4, len(points)))
    for i, x in enumerate(points):
        out[0, i], out[1, i] = elementary.sincos(x)
        out[2, i], out[3, i] = elementary.tanh(x), elementary.wrap(x)
    return out


def test_elementary_functions_match_numpy():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(20_000) * 10 ** rng.uniform(-9, 5, 20_000)
    sine, cosine, tanh, wrapped = _evaluate(x)
    np.testing.assert_allclose([sine, cosine], [np.sin(x), np.cos(x)], atol=1e-15, rtol=0)
    np.testing.assert_allclose(tanh, np.tanh(x), rtol=1e-14)
    np.testing.assert_allclose(wrapped, (x + np.pi) % (2 * np.pi) - np.pi, atol=1e-9)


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
