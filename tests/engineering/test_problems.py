"""Tracking, delay, rates, horizons, masks, limits and sets of plants: the oracle against what is simulated."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import LQG, LQR, assert_mean, spd

import pgenvs
from pgenvs import optimality_gap

MOTOR = {"num": [2], "den": [1, 12, 20.02], "dt": 0.05, "R": 1e-4, "Sigma0": 0}
KINDS = {
    "delay": {"delay": 2},
    "rate": {"rate_weight": [0.5, 2]},
    "set-point": {"track": [0], "reference": 2.0},
    "moving": {"track": [1, 0], "reference": {"amplitude": 1, "period": 9, "slope": [0.02, 0], "std": 0.5}},
    "drift": {"track": [0], "reference": {"drift": 1, "memory": 5}},
    "integral": {"track": [0], "integral": True, "disturbance": {"std": 0.5}},
    "pid": {"track": [0, 1], "pid": "PID", "disturbance": [1, 0]},
    "terminal": {"horizon": 7, "Qf": [3, 1, 2]},
    "mask": {"mask": "some"},
    "set": {"plant": 3},
    "all": {
        "delay": 1,
        "rate_weight": 1,
        "track": [1],
        "integral": True,
        "horizon": 9,
        "Qf": 2,
        "plant": 2,
        "mask": "some",
    },
}
SETTINGS = {
    "plain": (LQR, {}),
    "noise": (LQR, {"W": 0.1}),
    "discount": (LQR, {"W": 0.1, "gamma": 0.9}),
    "sensors": (LQG, {"W": 0.1, "V": 0.2}),
    "sensors and discount": (LQG, {"W": 0.1, "V": 0.2, "gamma": 0.9}),
}


def random_env(kind, setting, seed):
    rng, (env_id, options) = np.random.default_rng(seed), SETTINGS[setting]
    A, B, C = (rng.standard_normal(shape) for shape in ((3, 3), (3, 2), (2, 3)))

    def plant():
        root, near = rng.standard_normal((5, 5)), lambda M: M + 0.1 * rng.standard_normal(M.shape)
        weight, own = root @ root.T / 5, near(A)
        matrices = {"A": 0.7 * own / np.abs(np.linalg.eigvals(own)).max(), "B": near(B)}
        matrices |= {"Q": weight[:3, :3], "R": weight[3:, 3:], "N": weight[:3, 3:]}
        matrices |= {"x0_mean": 0.5 * rng.standard_normal(3), "Sigma0": spd(rng, 3)}
        return matrices | ({"C": near(C), "S": 0.02 * near(C).T} if env_id == LQG else {})

    options = options | KINDS[kind] | {"plant": [plant() for _ in range(KINDS[kind].get("plant", 1))]}
    if options.pop("mask", None):
        shape = pgenvs.load_plant(sensors=env_id == LQG, **options).members[0].C.shape[0]
        options["mask"] = (rng.random((2, shape)) < 0.6) | np.eye(2, shape, dtype=bool)
    return gym.make(env_id, **options, max_episode_steps=-1)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_oracle_is_finite_differences_and_the_mean_simulated_cost(kind, setting):
    seed = list(KINDS).index(kind) + 20 * list(SETTINGS).index(setting)
    env, rng = random_env(kind, setting, seed), np.random.default_rng(seed)
    oracle, plant = env.unwrapped.oracle, env.unwrapped.plant
    free = np.ones((plant.inputs, plant.outputs)) if plant.mask is None else plant.mask
    best = oracle.optimum()
    K = 0.002 * free * rng.standard_normal(free.shape)
    if plant.criterion != "finite-horizon" and isinstance(best.K, np.ndarray):
        K += best.K
    found, along = oracle.evaluate(K), 1e-7 * free * rng.standard_normal(K.shape)
    assert np.isfinite(found.C_K)
    assert best.C_K < found.C_K
    assert not found.grad_C[free == 0].any()
    ahead, behind = oracle.evaluate([K + along, K - along]).C_K
    assert np.sum(found.grad_C * along) == pytest.approx((ahead - behind) / 2, rel=2e-4, abs=1e-12 * found.C_K)
    steps = plant.horizon or (1500 if plant.gamma == 0.99 else 200)
    for policy, expected in ((K, found.C_K), (best.K, best.C_K)):
        costs = pgenvs.rollout(env, policy, 2000 if steps > 200 else 10_000, seed=seed, horizon=steps).cost
        if plant.criterion == "average":
            costs = (pgenvs.rollout(env, policy, len(costs), seed=seed, horizon=2 * steps).cost - costs) / steps
        assert costs.mean() == pytest.approx(expected, abs=4 * costs.std() / len(costs) ** 0.5)
    short = {"horizon": min(steps, 12), "action_std": 0.3}
    sampled, exact = pgenvs.reference_gradient(env, K, episodes=8192, **short), oracle.evaluate(K, **short).grad_C
    assert np.all(np.abs(sampled.grad - exact) <= 5 * sampled.grad_stderr + 1e-9)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_the_single_env_the_vector_env_and_copies_agree(kind):
    env = random_env(kind, "sensors and discount", 0)
    check_env(env.unwrapped, skip_render_check=True)
    envs = gym.make_vec(LQG, 3, **env.spec.kwargs, max_episode_steps=-1)
    copies = [
        env,
        copy.deepcopy(env),
        pickle.loads(pickle.dumps(env)),
        gym.make(LQG, plant=env.unwrapped.plant.recipe()),
    ]
    for each in (envs, *copies):
        each.reset(seed=4)
    for t in range(7):
        lanes, u = envs.step(np.full((3, 2), 0.1 * t)), np.full(2, 0.1 * t)
        for each in copies:
            observation, reward, terminated, *_ = each.step(u)
            np.testing.assert_allclose([*observation, reward], [*lanes[0][0], lanes[1][0]], rtol=1e-9, atol=1e-12)
            assert terminated == lanes[2][0] == (kind == "terminal" and t == 6)


def test_delayed_inputs_act_late_from_an_empty_queue_and_rates_cost():
    env = gym.make(LQR, A=0.5, B=2, R=3, delay=2, rate_weight=10, Sigma0=0, x0_mean=1)
    assert env.reset()[0].tolist() == [1, 0, 0]
    steps = [env.step([u])[:2] for u in (1.0, 3.0, 0.0, 0.0)]
    assert [y[0] for y, _ in steps] == [0.5, 0.25, 2.125, 7.0625]
    assert [-reward for _, reward in steps[:2]] == [1 + 3 + 10, 0.25 + 27 + 40]


def test_a_sampled_plants_delay_keeps_its_true_cost():
    plant = pgenvs.LinearPlant([[0, 1], [0, 0]], [0, 1], dt=0.5, Sigma0=0, x0_mean=[1, 0])
    K = np.array([[0.2, 0.7, 0.1]])
    out = pgenvs.rollout(gym.make(LQR, plant=plant, delay=1), K, 1, record=True, horizon=500)
    x, acting = out.observations[0, :, :2], out.observations[0, :, 2:]
    true = np.sum(x @ plant.Q * x) + 2 * np.sum(x @ plant.N * acting) + np.sum(acting @ plant.R * acting)
    assert out.cost[0] == pytest.approx(true, rel=1e-9)


@pytest.mark.parametrize(
    ("reference", "expected"),
    [(1.5, 1.5 + np.zeros(400)), ({"slope": 0.01}, 0.01 * np.arange(400)), ({"amplitude": 2, "period": 40}, None)],
)
def test_the_optimum_follows_its_reference_exactly(reference, expected):
    expected = 2 * np.sin(2 * np.pi * np.arange(400) / 40) if expected is None else expected
    env = gym.make(LQR, track=[0], reference=reference, delay=1, max_episode_steps=400)
    best = env.unwrapped.oracle.optimum()
    out = pgenvs.rollout(env, best.K, 4, seed=0, record=True)
    assert best.stable
    np.testing.assert_allclose(out.observations[:, -20:, 0], np.tile(expected[-20:], (4, 1)), atol=1e-6)
    assert out.costs[:, -1].max() < 1e-9


@pytest.mark.parametrize("options", [{"integral": True}, {"pid": "PI"}, {"pid": "PID", "delay": 1}])
def test_integral_action_leaves_no_error_under_a_disturbance_that_it_was_not_made_for(options):
    design = gym.make(LQG, **MOTOR, **options, reference={"std": 1}, mask=None if "pid" in options else [1, 1, 1])
    K = design.unwrapped.oracle.optimum().K
    env = gym.make(LQG, **MOTOR | {"num": [2.3]}, **options, reference={"level": 1}, disturbance=-4.0)
    y, info = env.reset(seed=0)
    for _ in range(3000):
        y, *_, info = env.step(-K @ y)
    assert env.unwrapped.plant.wiring.tracked @ info["state"] == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("options", [{"plant": "boeing-747", "integral": True}, {"Sigma0": 0}, {"W": 0.01}])
def test_the_optimum_finds_and_cancels_a_disturbance_that_it_cannot_see(options):
    env = gym.make(LQR, track=[0], disturbance={"level": -4, "std": 1}, **options)
    best = env.unwrapped.oracle.optimum()
    assert best.stable
    assert env.observation_space.shape == (env.unwrapped.plant.states - 2,)
    assert_mean(pgenvs.rollout(env, best.K, 4000, seed=0, horizon=1200).cost, best.C_K)


def test_the_default_discount_looks_far_enough_or_says_that_it_does_not():
    fast = gym.make(LQR, plant=[{"A": [[0, 1], [k, 0]], "B": [0, 1]} for k in (8, 10)], dt=0.002, track=[0])
    assert fast.unwrapped.oracle.optimum().stable
    with pytest.warns(UserWarning, match="pole at 1.00"):
        gym.make(LQG, num=[1], den=[1, 1, 0], dt=0.1, pid="PI")


def test_track_means_the_plants_own_output_although_the_state_is_in_view():
    env = gym.make(LQR, num=[-1, 1], den=[1, 2, 1], dt=0.2, reference=1.0)
    x = pgenvs.rollout(env, env.unwrapped.oracle.optimum().K, 1, seed=0, record=True, horizon=300).path[0, -1, :2]
    assert pgenvs.load_plant(num=[-1, 1], den=[1, 2, 1], dt=0.2).C @ x == pytest.approx(1)


def test_a_pid_gain_is_the_textbook_law():
    env, (kp, ki, kd) = gym.make(LQG, **MOTOR, pid="PID", reference=1.0), (5, 20, 0.1)
    plain, errors = gym.make(LQG, **MOTOR), [0.0]
    actions = pgenvs.rollout(env, [kp, ki, kd], 1, record=True).actions[0, :30, 0]
    y = plain.reset()[0]
    for action in actions:
        errors.append(1 - y[0])
        u = kp * errors[-1] + ki * 0.05 * sum(errors[:-1]) + kd * (errors[-1] - errors[-2]) / 0.05
        assert action == pytest.approx(u)
        y = plain.step([u])[0]


def test_a_final_cost_by_hand():
    oracle = pgenvs.Oracle(pgenvs.LinearPlant(2, 1, Q=1, R=1, horizon=1, Qf=3))
    assert oracle.optimum().K[0] == pytest.approx(1.5)
    assert oracle.optimal_cost() == pytest.approx(1 + 1.5**2 + 3 * 0.5**2)
    assert oracle.values([[1.5]]).value([1.0]) == pytest.approx(4)


def test_the_best_masked_gain_is_the_best_of_a_grid_and_a_full_mask_gives_the_optimum():
    env = gym.make(LQR, mask=[[0, 0, 1, 0], [0, 0, 0, 1]])
    oracle, gains = env.unwrapped.oracle, np.zeros((150, 150, 2, 4))
    gains[..., 0, 2], gains[..., 1, 3] = np.meshgrid(*[np.linspace(0, 3, 150)] * 2)
    assert 0 <= oracle.evaluate(gains).C_K.min() / env.reset()[1]["C_opt"] - 1 < 1e-4
    gap = optimality_gap(env, oracle.optimum().K)
    assert (gap.gap, gap.against, gap.exact) == (0, "best known", True)
    full = pgenvs.Oracle(pgenvs.load_plant("batch-reactor", sensors=False, mask=np.ones((2, 4))))
    np.testing.assert_allclose(full.optimum().K, full.riccati.K, atol=1e-4)


def test_an_estimator_is_audited_within_the_mask():
    full = pgenvs.Oracle("two-carts").evaluate(np.zeros((2, 4))).grad_C
    audit = pgenvs.audit_gradient(lambda *_: full, gym.make(LQR, mask=np.eye(2, 4)), np.zeros((2, 4)))
    assert audit.verdict == "unbiased"


def test_a_set_gives_the_mean_and_the_worst_of_its_plants():
    rng, K = np.random.default_rng(0), np.array([[0.4, 0.5]])
    plants = [pgenvs.LinearPlant([[1, 0.3], [0.1 * a, 0.9]], [0, 1 + 0.3 * b]) for a, b in rng.normal(size=(40, 2))]
    each = [pgenvs.Oracle(plant).evaluate(K) for plant in plants]
    env = gym.make(LQR, plant=plants, K=K)
    x, info = env.reset(seed=1)
    np.testing.assert_allclose(info["grad_C"], np.mean([one.grad_C for one in each], axis=0))
    assert (info["C_K"], info["C_worst"]) == pytest.approx((np.mean([r.C_K for r in each]), max(r.C_K for r in each)))
    np.testing.assert_allclose(env.step([0.0])[0], plants[info["parameters"]["plant"]].A @ x)
    drawn = gym.make_vec(LQR, 8000, plant=plants).reset(seed=0)[1]["parameters"]["plant"]
    assert 140 < np.bincount(drawn, minlength=40).min() <= np.bincount(drawn).max() < 260
    unstable = pgenvs.Oracle([*plants, plants[0].replace(B=[0, -1])]).evaluate(K)
    assert (unstable.C_K, unstable.stable, np.isinf(unstable.C_each).sum()) == (np.inf, False, 1)


def test_limits_really_clip_and_nothing_is_called_exact():
    env = gym.make(LQR, A=0.9, B=1, action_bound=0.1, clip=True, Sigma0=0, x0_mean=1)
    K, info = env.unwrapped.local_oracle.optimum().K, env.reset()[1]
    assert env.step([5.0])[:2] == pytest.approx((1.0, -1.01))
    assert not {"C_K", "grad_C", "C_opt"} & info.keys()
    assert not hasattr(env.unwrapped, "oracle")
    true = pgenvs.rollout(env, K, 1).cost[0] / info["local_C_opt"] - 1
    for policy in (K, lambda x: -x @ K.T, np.stack([K, K])):
        gap = optimality_gap(env, policy)
        assert (gap.against, gap.exact) == ("bound", False)
        assert gap.gap == pytest.approx(true, rel=1e-6)
    assert true > 0.5


@pytest.mark.parametrize(("kind", "setting"), [("mask", "plain"), ("set", "noise"), ("terminal", "discount")])
def test_a_policy_that_is_not_linear_gets_a_sampled_gap(kind, setting):
    env = gym.wrappers.TimeLimit(random_env(kind, setting, 3), 100)
    oracle = env.unwrapped.oracle
    K = 0.5 * (oracle.optimum().K[0] if kind == "terminal" else oracle.optimum().K)
    gap, exact = optimality_gap(env, lambda x: -np.tanh(x @ K.T / 30) * 30), optimality_gap(env, K)
    assert gap.settled
    assert gap.against == exact.against
    assert 0 < gap.stderr < 0.2 * exact.gap
    assert gap.gap == pytest.approx(exact.gap, abs=4 * gap.stderr + 0.03 * exact.gap)


def test_torch_differentiates_a_set_with_a_final_cost():
    envs = pgenvs.TorchEnv(LQR, 5, plant=[{"A": 0.5, "B": 1}, {"A": 2, "B": 3}], horizon=2, Qf=4, clip=True)

    def total(u):
        envs.reset(seed=0)
        return envs.step(u)[1] + envs.step(u / 2)[1]

    assert torch.autograd.gradcheck(total, torch.full((5, 1), 0.2, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"track": [2], "reference": 1}, "cannot hold the tracked outputs.*zero"),
        ({"plant": "double-integrator", "track": [0, 1]}, r"cannot hold.*more of them \(2\) than of inputs"),
        ({"track": [True, False]}, "not True or False"),
        ({"track": [0, 1], "pid": "P", "integral": True}, "would ignore integral"),
        ({"reference": 1}, "Say with track="),
        ({"track": [4]}, "index in track"),
        ({"track": [0], "reference": [1, 2]}, "reference's level must have 1 entries"),
        ({"track": [0], "reference": {"period": 9}}, "both amplitude and period"),
        ({"track": [0], "reference": {"slop": 9}}, "Did you mean 'slope'"),
        ({"track": [0], "gamma": 1}, "never fades"),
        ({"track": [0], "pid": "PI"}, r"mask of shape \(2, 2\)"),
        ({"integral_weight": 1}, "would be ignored"),
        ({"delay": -1}, "delay must be a whole number"),
        ({"delay": 1500}, "at most 2,000 states, with its queue"),
        ({"Qf": 1}, "needs horizon"),
        ({"mask": np.ones((4, 2))}, r"mask must have shape \(2, 4\).*mask.T"),
        ({"mask": np.full((2, 4), 0.5)}, "only True and False"),
        (
            {"plant": ["two-carts", "double-integrator"]},
            r"same number of states: plant\[0\] has 4, and plant\[1\] has 2",
        ),
        ({"plant": ["two-carts", "tow-carts"]}, r"plant\[1\]: Unknown"),
        ({"plant": []}, "empty"),
        ({"clip": 0.5}, "action_bound"),
    ],
)
def test_bad_problems_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(LQR, **options)


def test_what_cannot_be_scored_is_refused():
    for options in ({"plant": "double-integrator", "mask": [1, 0]}, {"plant": [{"A": 2, "B": 1}, {"A": 2, "B": -1}]}):
        env = gym.make(LQR, **options)
        assert "C_opt" not in env.reset()[1]
        with pytest.raises(ValueError, match=r"No stabilising controller .* was found\. One may still exist"):
            env.unwrapped.oracle.optimum()
    with pytest.raises(ValueError, match="optimal cost is 0"):
        optimality_gap(gym.make(LQR, disturbance=1.0, Sigma0=0), np.zeros((2, 4)))
    with pytest.raises(ValueError, match="mask rules out"):
        optimality_gap(gym.make(LQR, mask=np.eye(2, 4)), np.ones((2, 4)))
    with pytest.raises(ValueError, match="max_episode_steps=150"):
        pgenvs.rollout(gym.make(LQR, horizon=150), np.zeros((2, 4)))
