import mpmath
import numpy as np
import pytest
import scipy.linalg

from pgenvs import DynamicController, LinearPlant, Oracle, PrecisionError


def oracle(*matrices, **more):
    return Oracle(LinearPlant(*matrices, **more))


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def test_hand_solved_case():
    r = oracle([[0.5, 1], [0, 0.5]], [0, 1]).evaluate([0, 0])
    np.testing.assert_allclose(r.P_K, np.array([[36, 24], [24, 116]]) / 27, rtol=1e-14)
    np.testing.assert_allclose(r.grad_C, np.array([[-6720, -6480]]) / 729, rtol=1e-14)
    assert (r.C_K, r.stable, r.criterion) == (pytest.approx(152 / 27), True, "total")


def test_default_plant():
    carts = Oracle("two-carts")
    assert pytest.approx([21.769937, 5.418753], abs=1e-6) == [carts.evaluate(np.zeros((2, 4))).C_K, carts.optimum().C_K]


TURN = rotation(0.4)


@pytest.mark.parametrize(
    "A", [np.diag([0.9, 2]), rotation(0.3), [[1, 1], [0, 1]], TURN @ [[1, 1], [0, 1]] @ TURN.T, 1e200 * np.eye(2)]
)
def test_infinite_cost_is_a_result(A):
    r = oracle(A, [1, 1]).evaluate([0, 0])
    assert not r.stable
    assert all(np.all(value == np.inf) for value in (r.C_K, r.P_K, r.Sigma_K, r.grad_C))


def test_a_pole_just_inside_the_circle_is_stable():
    radius = 1 - 2e-8
    r = oracle(radius * rotation(0.3), [1, 1]).evaluate([0, 0])
    assert r.stable
    assert pytest.approx(2 / (1 - radius**2), rel=1e-6) == r.C_K


def test_an_unstable_loop_can_have_finite_discounted_or_finite_horizon_cost():
    for r, cost in [
        (oracle(1.1, 1, gamma=0.5).evaluate(0), 1 / (1 - 0.605)),
        (oracle(2, 1).evaluate(0, horizon=3), 21),
    ]:
        assert (r.C_K, r.stable) == (pytest.approx(cost), False)
    assert np.all(oracle(10, 1).evaluate(0, horizon=400).grad_C == np.inf)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (LinearPlant(2 * np.eye(2), [1, 1]), "not stabilisable.*mode at 2"),
        (LinearPlant(scipy.linalg.block_diag(rotation(0.3), 0.5), [0, 0, 1]), r"not stabilisable.*0.955336 ± 0.29552j"),
        (LinearPlant(1, 1, 0), "no stabilising optimum.*mode at 1"),
        (LinearPlant(np.diag([0.5, 1.5]), [1, 1], C=[1, 0], W=1, V=1), "not detectable.*mode at 1.5"),
        (LinearPlant(np.diag([0.5, 1.5]), [1, 1], C=[1, 0]), "not detectable.*mode at 1.5"),
        (LinearPlant(0.5, [1, 1], R=0), "not unique"),
    ],
)
def test_impossible_problems_are_refused_by_name(plant, message):
    with pytest.raises(ValueError, match=message):
        Oracle(plant).optimum()


@pytest.mark.parametrize(
    ("plant", "P", "K"),
    [
        (LinearPlant(2, 1, 0), 3, 1.5),
        (LinearPlant(1, 1, N=0.5), 3**0.5 / 2, 3**0.5 - 1),
        (LinearPlant(1, 0.001), 0.5 + (0.25 + 1e6) ** 0.5, 0.999500125),
        (LinearPlant(2, 1, R=0), 1, 2),
    ],
)
def test_scalar_optima(plant, P, K):
    best = Oracle(plant).optimum()
    assert (best.P_K.item(), best.K.item()) == pytest.approx((P, K), rel=1e-9)


def test_kalman_gains():
    gains = oracle(0.5, 1, C=1, W=1, V=1).kalman
    assert (gains.filter_gain.item(), gains.predictor_gain.item()) == pytest.approx((0.531129, 0.265564), abs=1e-6)


def test_lqg_uses_the_current_measurement():
    lqg = oracle(1.5, 1, C=1, W=1, V=1)
    assert pytest.approx(5.736815, abs=1e-6) == lqg.optimum().C_K
    delayed = lqg.evaluate(DynamicController(-0.67360, 1, -1.18113, 0))
    assert pytest.approx(13.907834, abs=1e-5) == delayed.C_K
    assert max(abs(part.item()) for part in (delayed.grad_C.A, delayed.grad_C.B, delayed.grad_C.C)) < 0.01


def test_discounted_scalar():
    r = oracle(0.5, 1, gamma=0.9).evaluate(0)
    assert (r.C_K, r.grad_C.item()) == pytest.approx((1.29032258, -1.49843913), abs=1e-8)


def test_exploration_on_a_total_cost_plant_needs_a_horizon_or_the_average():
    with pytest.raises(ValueError, match="horizon="):
        oracle(0.5, 1).evaluate(0, action_std=1)
    assert pytest.approx(1 + 4 / 3) == oracle(0.5, 1).evaluate(0, action_std=1, criterion="average").C_K


def non_normal(n, coupling, seed=0):
    basis = np.linalg.qr(np.random.default_rng(seed).standard_normal((n, n)))[0]
    return basis @ (0.8 * np.eye(n) + coupling * np.eye(n, k=1)) @ basis.T


@pytest.mark.parametrize(("n", "coupling"), [(3, 30), (4, 10), (5, 10), (6, 4), (3, 300)])
def test_non_normal_loops_are_as_accurate_as_a_schur_solver(n, coupling):
    ratios = []
    for seed in range(9):  # One loop's error is largely luck.
        L = non_normal(n, coupling, seed)
        with mpmath.workdps(80):
            exact, power = mpmath.eye(n), mpmath.matrix(L.tolist())
            for _ in range(12):
                exact, power = exact + power.T * exact * power, power * power
        ours, schur = (
            oracle(L, np.ones(n)).evaluate(np.zeros(n)).P_K,
            scipy.linalg.solve_discrete_lyapunov(L.T, np.eye(n), "bilinear"),
        )
        ratios.append(np.divide(*(np.abs(P - np.array(exact.tolist(), float)).max() for P in (ours, schur))))
    assert np.median(ratios) < 2


@pytest.mark.parametrize(("n", "coupling"), [(12, 8), (8, 20)])
def test_where_float64_has_no_answer_it_says_so(n, coupling):
    with pytest.raises(PrecisionError, match="float64"):
        oracle(non_normal(n, coupling), np.ones(n)).evaluate(np.zeros(n))


@pytest.mark.parametrize("n", [5, 40, 150])
def test_riccati_matches_scipy(n):
    found = Oracle(f"random:states={n},inputs={1 + n // 4},radius=1.1")
    p = found.plant
    np.testing.assert_allclose(found.optimum().P_K, scipy.linalg.solve_discrete_are(p.A, p.B, p.Q, p.R), atol=1e-8)


def test_a_finite_horizon_cost_lost_in_cancellation_is_refused():
    hidden = oracle(TURN @ np.diag([0.5, 2]) @ TURN.T, [1, 1], Sigma0=0, x0_mean=TURN[:, 0])
    assert pytest.approx(1.3125) == hidden.evaluate([0, 0], horizon=3).C_K
    with pytest.raises(PrecisionError):
        hidden.evaluate([0, 0], horizon=40)


def test_riccati_keeps_its_digits_when_badly_scaled():
    np.testing.assert_allclose(oracle([[0, 1e6], [0, 0]], [0, 1]).optimum().P_K, np.diag([1, 1 + 1e12]), rtol=1e-14)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("gamma", "horizon"), [(1, None), (1, 30), (0.9, None)])
def test_noise_free_sensors_that_show_everything_cost_nothing(seed, gamma, horizon):
    A, C, (B, f) = np.random.default_rng(seed).uniform(-1, 1, (3, 2, 2))
    plant = LinearPlant(A, B, C=C + 2 * np.eye(2), W=np.outer(f, f), gamma=gamma)
    expected = Oracle(plant.with_full_state()).optimal_cost(horizon)
    assert Oracle(plant).optimal_cost(horizon) == pytest.approx(expected, rel=1e-7)
