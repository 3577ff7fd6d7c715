import numpy as np
import pytest
import scipy.integrate
import scipy.linalg

from pgenvs import LinearPlant, Oracle, load_plant

A, B = [[0.5, 1], [0, 0.5]], [[0], [1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": [[1, 2, 3], [4, 5, 6]]}, "A must be square"),
        ({"A": [[1, 2], [3]]}, "A must be a rectangular"),
        ({"A": [[np.nan, 0], [0, 1]]}, "A must be finite"),
        ({"A": [[1j, 0], [0, 1]]}, "complex"),
        ({"B": [[0, 1]]}, "Try B.T"),
        ({"Q": [[1, 2], [0, 1]]}, "Q must be symmetric"),
        ({"Q": [[1, 2], [2, 1]]}, "Q must be positive semidefinite"),
        ({"Q": np.diag([1e6, -1e-6])}, "Q must be positive semidefinite"),
        ({"Q": [1, 2, 3]}, "Q must have shape"),
        ({"R": -1}, "R must be positive semidefinite"),
        ({"N": [2, 0]}, r"\[\[Q, N\]"),
        ({"gamma": 0}, "gamma"),
        ({"x0_mean": [1, 2, 3]}, "x0_mean"),
        ({"A": np.broadcast_to(0.0, (2001, 2001))}, "at most 2,000"),
    ],
)
def test_bad_matrices_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        LinearPlant(**{"A": A, "B": B} | changes)


@pytest.mark.parametrize("Q", [[[2, 1], [1 + 2**-51, 2]], np.outer([-100, 1], [-100, 1])])
def test_round_off_in_a_weight_is_accepted(Q):
    np.testing.assert_allclose(LinearPlant(A, B, Q).Q, Q, rtol=1e-15)


def test_integers_scalars_and_a_flat_b_work_and_the_callers_arrays_stay_theirs():
    mine = np.array([[1, 1], [0, 1]])
    plant = LinearPlant(mine, [0, 1], R=1)
    np.testing.assert_allclose(Oracle(plant).optimum().K, [[0.42208244, 1.24392885]], atol=1e-8)
    assert mine.tolist() == [[1, 1], [0, 1]]
    mine[0, 0] = 7
    assert plant.A[0, 0] == 1


def test_sampling_matches_quadrature():
    F, G, dt = np.array([[0, 1], [-2, -0.3]]), np.array([[0], [1.0]]), 0.7
    W, S, Q, N = (
        np.array([[0.2, 0.1], [0.1, 1]]),
        np.array([[0.05], [0.1]]),
        np.diag([3.0, 1]),
        np.array([[0.1], [0.2]]),
    )
    plant = LinearPlant(F, G, Q, 2, N=N, W=W, C=[1, 0], V=0.5, S=S, dt=dt)

    def integral(function):
        return scipy.integrate.quad_vec(function, 0, dt, epsabs=1e-13)[0]

    def held(t):
        return scipy.linalg.expm(np.block([[F, G], [np.zeros((1, 3))]]) * t)

    np.testing.assert_allclose(np.hstack([plant.A, plant.B]), held(dt)[:2], atol=1e-13)
    cost = integral(lambda t: held(t).T @ np.block([[Q, N], [N.T, np.full((1, 1), 2)]]) @ held(t))
    np.testing.assert_allclose(np.block([[plant.Q, plant.N], [plant.N.T, plant.R]]), cost, atol=1e-12)
    np.testing.assert_allclose(plant.W, integral(lambda t: held(t)[:2, :2] @ W @ held(t)[:2, :2].T), atol=1e-12)
    np.testing.assert_allclose(plant.S, integral(lambda t: held(t)[:2, :2] @ S) / dt, atol=1e-12)
    np.testing.assert_allclose(plant.V, [[0.5 / dt]])


def test_a_stiff_plant_is_sampled_without_overflow():
    plant = LinearPlant(np.diag([-1e6, -1.0]), [1, 1], W=1, dt=1)
    np.testing.assert_allclose(np.diag(plant.W), [0.5e-6, (1 - np.exp(-2)) / 2], rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "trace"),
    [
        ("double-integrator", 5.931125),
        ("laplacian", 0.137287),
        ("large-transient", 71.961104),
        ("boeing-747", 33.193498),
        ("batch-reactor", 29.126238),
    ],
)
def test_plants_of_the_literature(name, trace):
    assert np.trace(Oracle(name).optimum().P_K) == pytest.approx(trace, abs=1e-6)


def test_families_take_options():
    assert load_plant("chain:masses=7").B.shape == (14, 4)
    assert load_plant("heat-rod:states=30,inputs=3").B.shape == (30, 3)
    first, second = (load_plant(f"random:states=6,radius=1.2,seed={seed}").A for seed in (1, 2))
    assert np.abs(np.linalg.eigvals(first)).max() == pytest.approx(1.2)
    assert not np.allclose(first, second)
    for text, message in [
        ("laplacain", "Did you mean 'laplacian'"),
        ("chain:mass=3", "masses"),
        ("random:states=2001", "2,000"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_plant(text)
