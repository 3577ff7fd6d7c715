"""Norms, margins, the mixed cost, and the way to and from python-control."""

import control
import gymnasium as gym
import numpy as np
import pytest
import scipy.optimize
from helpers import LQG, LQR
from pgenvs.agents import ARS, make_agent

import pgenvs
from pgenvs import LinearPlant, Oracle

ZHANG = LinearPlant([[1, 0, -5], [-1, 1, 0], [0, 0, 1]], [1, 0, -1], [[2, -1, 0], [-1, 2, -1], [0, -1, 2]], 1)


def test_the_known_answers():
    oracle = Oracle(ZHANG)
    least, K = oracle.least_hinf_norm()
    assert least == pytest.approx(7.357414, abs=1e-6)
    np.testing.assert_allclose(K, [[0.486213, -0.158096, -2.312466]], atol=2e-6)
    assert pgenvs.margins(ZHANG, [0.493136, -0.136801, -2.265422]).hinf_norm == pytest.approx(8.9144, abs=1e-4)
    degenerate = LinearPlant(np.diag([2, 0]), np.diag([1, 0]), [[1, 2], [2, 4]], W=[1, 0])
    assert Oracle(degenerate).optimum(hinf_bound=10).K[0, 0] == pytest.approx(1.633513, abs=1e-6)
    with pytest.raises(ValueError, match=r"least H∞ norm of any controller is 7\.357414"):
        oracle.optimum(hinf_bound=7.3)


def loop(seed, inputs=1):
    """A plant with resonances, the sharpest damped by 1e-4, and a weak gain that leaves them sharp."""
    rng = np.random.default_rng(seed)
    turns = [r * control.c2d(control.ss([[0, w], [-w, 0]], [0, 1], [1, 0], 0), 1).A for r, w in
             zip([1.05 if seed % 2 else 0.9, 0.99, 0.9999], rng.uniform(0.1, 3, 3), strict=True)]  # fmt: skip
    T = rng.standard_normal((6, 6))
    A = T @ scipy.linalg.block_diag(*turns) @ np.linalg.inv(T)
    plant = LinearPlant(A, rng.standard_normal((6, inputs)), R=10.0 ** (2 * (seed % 5)), W=rng.random(6) * (seed % 3))
    return plant, Oracle(plant).optimum().K


def refined_peak(size, poles):
    """The largest value over a grid that is dense near each pole, polished by a scalar search."""
    near = np.abs(np.angle(poles))[:, None] + np.outer(1 - np.abs(poles), np.linspace(-8, 8, 81))
    grid = np.unique(np.clip([*near.ravel(), *np.linspace(0, np.pi, 600)], 0, np.pi))
    values = np.array([size(angle) for angle in grid])
    low, high = grid[np.clip(values.argmax() + np.array([-1, 1]), 0, len(grid) - 1)]
    found = scipy.optimize.minimize_scalar(lambda s: -size(low + s * (high - low)), bounds=(0, 1))
    return max(values.max(), -found.fun)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(10))
def test_margins_agree_with_python_control(seed):
    plant, K = loop(seed)
    found, poles = pgenvs.margins(plant, K), Oracle(plant).poles(K)
    D = np.sqrt(plant.W) if plant.W.any() else np.eye(6)
    closed = control.ss(plant.A - plant.B @ K, D, np.vstack([np.eye(6), -np.sqrt(plant.R) @ K]), 0, True)
    assert found.hinf_norm == pytest.approx(
        refined_peak(lambda w: np.linalg.norm(closed(np.exp(1j * w)), 2), poles), rel=1e-7
    )
    L = control.ss(plant.A, plant.B, K, 0, 1)
    disk = 1 / refined_peak(lambda w: 1 / control.disk_margins(L, np.array([w]))[0], poles)
    assert found.disk_margin == pytest.approx(disk, rel=1e-7)
    for end, inwards in zip(found.gain_range, (1e-6, -1e-6), strict=True):
        if 0 < end < np.inf:
            assert Oracle(plant).evaluate(
                [end * (1 + inwards) * K, end * (1 - inwards) * K], horizon=1
            ).stable.tolist() == [True, False]
    turned = [
        np.linalg.eigvals(plant.A - np.exp(1j * np.radians(found.phase_margin) * share) * plant.B @ K)
        for share in (*np.linspace(0, 1 - 1e-5, 50), 1 + 1e-5)
    ]
    assert (np.abs(turned).max(axis=1) < 1).tolist() == [True] * 50 + [False]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_classical_margins_are_python_controls():
    plant = control.c2d(control.tf([1], [1, 0.4, 1, 0.1]), 0.5)
    controller = control.tf([0.1, -0.099], [1, -1], 0.5)
    found = pgenvs.margins(gym.make(LQG, plant=plant), -controller)
    gain, phase, *_ = control.stability_margins(plant * controller, method="poly")
    assert (found.gain_margin, found.phase_margin) == pytest.approx((gain, phase), rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_disk_margin_of_two_inputs_is_that_of_the_worst_pair_of_changes(seed):
    """For two channels, μ is the largest spectral radius over their relative phase."""
    plant, K = loop(seed, inputs=2)
    S = control.feedback(control.ss([], [], [], np.eye(2), 1), control.ss(plant.A, plant.B, K, 0, 1))
    phases = np.exp(1j * np.linspace([0, 0], [0, 2 * np.pi], 4000))[:, None]

    def mu(angle):
        M = (S(np.exp(1j * angle)) - np.eye(2) / 2) * phases
        half, determinant = (M[:, 0, 0] + M[:, 1, 1]) / 2, M[:, 0, 0] * M[:, 1, 1] - M[:, 0, 1] * M[:, 1, 0]
        return np.abs(half + np.sqrt(half**2 - determinant) * [[1], [-1]]).max()

    assert pgenvs.margins(plant, K).disk_margin == pytest.approx(1 / refined_peak(mu, S.poles()), rel=1e-6)


@pytest.mark.parametrize("options", [{"delay": 3}, {"rate_weight": 5}, {"delay": 1, "track": [0], "integral": True}])
def test_margins_are_those_of_the_actuator_and_not_of_the_controllers_own_memory(options):
    def oracle(gain):
        return Oracle(pgenvs.load_plant(A=[[0, 1], [10, 0]], B=[0, gain], dt=0.1, **options))

    K = oracle(1).optimum().K
    for end, inwards in zip(oracle(1).margins(K).gain_range, (1e-6, -1e-6), strict=True):
        assert [oracle(end * (1 + share)).evaluate(K, horizon=1).stable for share in (inwards, -inwards)] == [
            True,
            False,
        ]


@pytest.mark.parametrize("stiffness", [1, 2, 3, 4])
def test_the_least_norm_is_reached_and_cannot_be_beaten(stiffness):
    oracle = Oracle(LinearPlant([[0, 1], [-stiffness, -0.5]], [0, 1], dt=0.1))
    least, K = oracle.least_hinf_norm()
    assert oracle.hinf_norm(K) == least
    assert all(oracle.hinf_norm(K * factors) > least for factors in 1 + 0.01 * np.vstack([np.eye(2), -np.eye(2)]))


def test_a_controller_that_varies_with_time_has_margins_only_at_one_step():
    oracle = Oracle(LinearPlant(2, 1, horizon=30))
    with pytest.raises(ValueError, match=r"K\.at\(0\)"):
        oracle.margins(oracle.optimum().K)
    assert oracle.margins(oracle.optimum().K.at(0)).gain_range == pytest.approx((1 / 1.618034, 3 / 1.618034))


def test_an_unstable_loop_has_no_room_and_a_set_has_its_worst():
    assert pgenvs.margins(ZHANG, np.zeros(3)) == pgenvs.oracles.margins.Margins(np.inf, 0, (1, 1), 0)
    found = pgenvs.margins(gym.make(LQR, plant=[{"A": 1.5, "B": 1}, {"A": 1.5, "B": 2}]), [[1.0]])
    assert found.gain_range == pytest.approx((0.5, 1.25))
    assert found.gain_margin == pytest.approx(1.25)


@pytest.mark.parametrize("seed", range(4))
def test_the_mixed_cost_its_gradient_and_its_optimum(seed):
    rng = np.random.default_rng(seed)
    plant = LinearPlant(0.6 * rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), N=0.2 * rng.random((3, 2)), W=[1, 0, 2])
    oracle = Oracle(plant)
    K, along = oracle.optimum().K + 0.01, 1e-6 * rng.normal(size=(2, 3))
    norm = oracle.hinf_norm(K)
    found, bound = oracle.evaluate(K, hinf_bound=1.2 * norm), 1.2 * norm
    ahead, behind = oracle.evaluate([K + along, K - along], hinf_bound=bound).C_K
    assert np.sum(found.grad_C * along) == pytest.approx((ahead - behind) / 2, rel=1e-5)
    L, z = plant.A - plant.B @ K, np.vstack([np.eye(3), -K])
    G = np.linalg.solve(
        np.exp(1j * np.linspace(0, 2 * np.pi, 2000, endpoint=False))[:, None, None] * np.eye(3) - L, np.sqrt(plant.W)
    )
    power = G.conj().mT @ z.T @ np.block([[plant.Q, plant.N], [plant.N.T, plant.R]]) @ z @ G
    assert pytest.approx(-(bound**2) * np.linalg.slogdet(np.eye(3) - power / bound**2)[1].mean()) == found.C_K
    assert pytest.approx(oracle.evaluate(K).C_K) == oracle.evaluate(K, hinf_bound=1e5 * norm).C_K
    assert [np.isfinite(oracle.evaluate(K, hinf_bound=s * norm).C_K) for s in (0.3, 0.999, 1.001)] == [
        False,
        False,
        True,
    ]
    best = oracle.optimum(hinf_bound=bound)
    assert best.C_K < found.C_K
    assert np.abs(best.grad_C).max() < 1e-7 * best.C_K


def test_the_mixed_cost_is_the_risk_sensitive_cost_of_simulated_episodes():
    env, bound = gym.make(LQR, A=0.9, B=1, W=1, Sigma0=0), 3.0
    logs = [
        np.log(np.exp(pgenvs.rollout(env, [[0.5]], 1_000_000, seed=0, horizon=steps).cost / (2 * bound**2)).mean())
        for steps in (10, 20)
    ]
    mixed, plain = (env.unwrapped.oracle.evaluate([[0.5]], hinf_bound=each).C_K for each in (bound, None))
    assert 2 * bound**2 * (logs[1] - logs[0]) / 10 == pytest.approx(mixed, rel=0.01)
    assert mixed > 1.1 * plain


@pytest.mark.parametrize("name", ["gradient-descent", "natural-gradient", "policy-iteration", "lbfgs"])
def test_exact_descent_stays_within_the_bound(name):
    env, norms = gym.make(LQR, plant=ZHANG), []
    agent = make_agent(name, env, hinf_bound=7.4, seed=0)
    agent.learn(4000, lambda agent: norms.append(pgenvs.margins(env, agent).hinf_norm))
    assert max(norms) < 7.4 < env.unwrapped.oracle.hinf_norm(env.unwrapped.oracle.optimum().K)
    if name in ("policy-iteration", "lbfgs"):
        np.testing.assert_allclose(agent.K, Oracle(ZHANG).optimum(hinf_bound=7.4).K, atol=1e-5)


def test_a_bound_under_a_mask_is_met_by_search():
    oracle = Oracle(pgenvs.load_plant("two-carts", mask=[[1, 0, 1, 0], [0, 1, 0, 1]]))
    bound = 0.97 * oracle.hinf_norm(oracle.optimum().K)
    K = oracle.optimum(hinf_bound=bound).K
    assert oracle.hinf_norm(K) < bound
    assert not K[0, 1]
    with pytest.raises(ValueError, match="least H∞ norm that was found"):
        oracle.optimum(hinf_bound=bound / 10)


@pytest.mark.parametrize("form", ["gain", "history", "kalman", "agent", "lambda"])
def test_an_exported_controller_closes_the_same_loop_and_comes_back(form):
    env = gym.make(LQG, A=[[0, 1], [-1, -1]], B=[0, 1], C=[1, 0], W=0.1, V=0.01, dt=0.2)
    oracle, plant = env.unwrapped.oracle, env.unwrapped.plant
    policy = controller = {"history": pgenvs.HistoryController([0.5, -0.2, 0.1], 3), "kalman": oracle.optimum().K}.get(
        form, [0.3]
    )
    if form == "agent":
        controller = (policy := ARS(env, seed=0).learn(20_000)).controller
    exported = pgenvs.to_statespace(env, (lambda y: -0.3 * y) if form == "lambda" else policy)
    closed = control.feedback(control.ss(plant.A, plant.B, plant.C, 0, 0.2), exported, sign=1)
    assert exported.dt == 0.2
    np.testing.assert_allclose(np.poly(closed.poles()), np.poly(oracle.poles(controller)), atol=1e-9)
    assert pgenvs.optimality_gap(env, exported).gap == pytest.approx(pgenvs.optimality_gap(env, policy).gap, abs=1e-9)
    assert env.reset(options={"K": exported})[1]["C_K"] == pytest.approx(oracle.evaluate(controller).C_K)
    assert pgenvs.rollout(env, exported, 4, seed=0).cost == pytest.approx(pgenvs.rollout(env, policy, 4, seed=0).cost)
    assert oracle.evaluate(exported).grad_C.D.shape == (1, 1)


def test_the_physical_controller_takes_the_measurement_and_the_reference():
    motor = control.c2d(control.ss(control.tf([2], [1, 12, 20.02])), 0.05)
    env = gym.make(LQG, plant=motor, pid="PID", reference=1.0, delay=2, Sigma0=0)
    exported = pgenvs.to_statespace(env, [5, 20, 0.1], physical=True)
    late = control.ss(motor * control.tf([1], [1, 0, 0], 0.05), inputs="u[0]", outputs="y[0]")
    closed = control.interconnect([late, exported], inputs="r[0]", outputs="u[0]")
    ours = pgenvs.rollout(env, [5, 20, 0.1], 1, record=True).actions.ravel()
    np.testing.assert_allclose(control.step_response(closed, 0.05 * np.arange(100)).outputs, ours, rtol=1e-8)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (control.tf([1], [1, 1]), r"continuous-time.*c2d\(controller, 0.2\)"),
        (control.tf([1], [1, 0], 0.1), "every 0.1, and the plant every 0.2"),
        (lambda y: np.tanh(y), "needs a linear controller"),
    ],
)
def test_what_is_no_linear_controller_of_this_plant_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        pgenvs.margins(gym.make(LQR, A=-1, B=1, dt=0.2), policy)


def test_a_plant_remembers_dt_and_is_sampled_once():
    plant = LinearPlant(-1, 1, dt=0.2)
    for again in (plant.replace(R=2), pgenvs.load_plant(plant, gamma=0.9), pgenvs.load_plant(plant.recipe(), delay=1)):
        assert (again.dt, again.A[0, 0]) == (0.2, pytest.approx(np.exp(-0.2)))
    assert (
        pgenvs.load_plant(control.ss(0.5, 1, 1, 0, 0.3)).dt == pgenvs.load_plant(A=1, B=1, dt=0.3, time="discrete").dt
    )
    assert pgenvs.to_statespace(LinearPlant(1, 1), [[0.5]]).dt is True
