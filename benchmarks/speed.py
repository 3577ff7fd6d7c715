"""Time every interface beside its peers, and print the ratios as Markdown.

    make bench                                  # everything
    python benchmarks/speed.py steps oracle     # some sections

gymnax and EnvPool run in the interpreter that $PEERS_PYTHON names.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import peers
from pgenvs.agents import ARS, REINFORCE, make_agent, make_estimator
from pgenvs.agents.registry import AGENTS
from timing import best_seconds, episode, stepping

import pgenvs
from pgenvs.engine.network import Network
from pgenvs.kernels.noise import episode_keys
from pgenvs.physics import wrap
from pgenvs.rollouts.describe import describe
from pgenvs.rollouts.network_policy import NetworkPolicy
from pgenvs.rollouts.plan import Plan
from pgenvs.rollouts.routes import run_gradients
from pgenvs.wrappers import ImageObservation, LidarObservation

LQR, PENDULUM, LANES = "pgenvs/LQR-v0", "pgenvs/Pendulum-v0", 4096
TWIN = {"observe": "state", "noise": 0}
rng = np.random.default_rng(0)


def show(seconds):
    unit, name = next(
        (unit, name)
        for unit, name in [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]
        if seconds >= unit or unit == 1e-9
    )
    return f"{seconds / unit:.3g} {name}"


def row(work, ours, peer="", theirs=None, goal=None):
    ratio = "" if theirs is None else f"{theirs / ours:,.{0 if theirs > 20 * ours else 1}f}×"
    verdict = "" if goal is None else f"{goal:,}×" + ("" if theirs >= goal * ours else " (missed)")
    print(f"| {work} | {show(ours)} | {peer and f'{peer}, {show(theirs)}'} | {ratio} | {verdict} |", flush=True)


def race(work, ours, rivals, goal, per=1, rounds=7):
    mine, *others = best_seconds(ours, *rivals.values(), rounds=rounds)
    row(work, mine / per, list(rivals)[np.argmin(others)], min(others) / per, goal)


def zeros(env):
    return np.zeros(env.action_space.shape, np.float32)


def run(env, steps):
    return (stepping if isinstance(env, gym.vector.VectorEnv) else episode)(env, zeros(env), steps)


@functools.cache
def isolated():
    command = [os.environ["PEERS_PYTHON"], Path(__file__).with_name("isolated_peers.py")]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def steps():
    race(
        "`gym.make` step, LQR, oracle on",
        run(gym.make(LQR), 100),
        {"controlgym": run(peers.controlgym_env(), 100)},
        12,
        100,
    )
    race(
        'the same, `oracle="off"`',
        run(gym.make(LQR, oracle="off"), 100),
        {"gym-lqr": run(peers.gym_lqr_env(), 100)},
        2,
        100,
    )
    race(
        "`gym.make` step, Pendulum",
        run(gym.make(PENDULUM), 200),
        {"Pendulum-v1": run(gym.make("Pendulum-v1"), 200)},
        3.5,
        200,
    )


def vector():
    for lanes in (16, LANES):
        rivals = {"NumPy CartPole": stepping(gym.make_vec("CartPole-v1", lanes), rng.integers(2, size=lanes), 101)}
        race(
            f"vector step, {lanes:,} lanes, LQR, oracle on", run(gym.make_vec(LQR, lanes), 101), rivals, 4, 101 * lanes
        )
    race("vector step, 1 lane", run(gym.make_vec(LQR, 1), 101), {"our single env": run(gym.make(LQR), 101)}, 0.67, 101)


def isolated_rivals():
    theirs = isolated()
    ours = best_seconds(run(gym.make_vec(PENDULUM, LANES, **TWIN), 201))[0] / (201 * LANES)
    row("vector step, 4,096 lanes, Pendulum", ours, "gymnax", theirs["gymnax step"], 3)
    row("the same", ours, "EnvPool", theirs["envpool step"], 25)
    env = gym.make(PENDULUM, **TWIN)
    for name, network, goal in [("linear", Network(3, 1), 5), ("mlp", Network(3, 1, (16,), bias=True), 2)]:
        policy = NetworkPolicy(network, 0.1 * rng.standard_normal((LANES, network.size)))
        ours = best_seconds(lambda policy=policy: pgenvs.rollout(env, policy, seed=0))[0] / (200 * LANES)
        row(
            f"episodes, Pendulum, {'an MLP' if network.hidden else 'a linear policy'} per lane",
            ours,
            "gymnax",
            theirs[f"gymnax {name}"],
            goal,
        )


def episodes():
    for n, goal in [(4, 12), (11, 2), (32, 2.5), (90, 1), (256, 1)]:
        for W in (0, 0.1):
            env = gym.make(LQR, plant="two-carts" if n == 4 else f"random:states={n},inputs={n // 4}", W=W)
            plant, lanes = env.unwrapped.plant, LANES if n <= 32 else 512
            gains = 0.01 * rng.standard_normal((lanes, plant.inputs, n)) / n**0.5
            rivals = {"NumPy": peers.numpy_rollouts(plant, gains, 100), "JAX": peers.jax_rollouts(plant, gains, 100)}
            ours = functools.partial(pgenvs.rollout, env, gains, seed=0)
            race(f"episodes, LQR, {n} states{', noise' if W else ''}", ours, rivals, goal, 100 * lanes, rounds=5)


def oracle():
    for n, goal in [(4, 6), (13, 4), (50, 4), (200, 4), (1000, 4)]:
        found = pgenvs.Oracle("two-carts" if n == 4 else f"random:states={n},inputs={n // 4}")
        K = 0.01 * rng.standard_normal((found.plant.inputs, n)) / n**0.5
        rivals = {"SciPy": peers.scipy_gradient, "Slycot": peers.control_gradient}
        rivals = {name: functools.partial(rival, found.plant, K) for name, rival in rivals.items()}
        race(
            f"cost and gradient, {n:,} states",
            functools.partial(found.evaluate, K),
            rivals,
            goal,
            rounds=7 if n < 500 else 3,
        )
        if n == 4:
            stack = K + 0.01 * rng.standard_normal((1024, *K.shape))
            ours, *others = best_seconds(functools.partial(found.evaluate, stack), *rivals.values())
            row("the same, per gain in a stack of 1,024", ours / 1024, list(rivals)[np.argmin(others)], min(others), 40)


def sets():
    carts, K = pgenvs.load_plant("two-carts"), np.full((2, 4), 0.1)
    plants = [
        carts.replace(A=carts.A + 0.01 * rng.standard_normal((4, 4)), B=carts.B + 0.01 * rng.standard_normal((4, 2)))
        for _ in range(1024)
    ]
    env, loop = gym.make(LQR, plant=plants), {"Slycot": lambda: [peers.control_gradient(p, K) for p in plants]}
    race("cost and gradient, per plant in a set of 1,024", lambda: env.unwrapped.oracle.evaluate(K), loop, 30, 1024)
    rivals = {"NumPy": peers.numpy_set_rollouts(plants, K, LANES, 100)}
    race("episodes of that set", lambda: pgenvs.rollout(env, K, LANES, seed=0), rivals, 4, 100 * LANES)


def design():
    """What a control engineer waits for."""
    for n in (4, 30):
        plant = pgenvs.load_plant("two-carts" if n == 4 else "random:states=30,inputs=3", sensors=False)
        found, K = pgenvs.Oracle(plant), pgenvs.Oracle(plant).optimum().K
        closed = peers.control.ss(
            plant.A - plant.B @ K, np.eye(n), np.vstack([plant.Q**0.5, plant.R**0.5 @ K]), 0, True
        )
        race(
            f"H∞ norm, {n} states",
            functools.partial(found.hinf_norm, K),
            {"Slycot": functools.partial(peers.control.linfnorm, closed)},
            None,
        )
        loop, omega = peers.control.ss(plant.A, plant.B, K, 0, 1), np.linspace(1e-3, np.pi, 1000)
        rivals = {
            "python-control's disk margin alone, on 1,000 frequencies": functools.partial(
                peers.control.disk_margins, loop, omega
            )
        }
        race(f"all margins, {n} states", functools.partial(found.margins, K), rivals, None, rounds=3)
        start = time.perf_counter()
        gym.make(LQR, plant=plant, mask=np.arange(K.size).reshape(K.shape) % 3 > 0)
        row(f"`gym.make` with a mask and its search, {n} states", time.perf_counter() - start)


def pixels():
    single, batch = ImageObservation(gym.make(PENDULUM)), ImageObservation(gym.make_vec(PENDULUM, 256))
    one, many, theirs = best_seconds(run(single, 200), run(batch, 200), run(peers.pygame_pendulum(), 200))
    row("a 64×64 colour frame with its step", one / 200, "Pendulum-v1 and pygame", theirs / 200, 40)
    row("the same, in a batch of 256", many / 200 / 256, "Pendulum-v1 and pygame", theirs / 200, 150)


def sensors():
    """Rollouts of our own policies through a sensor, beside that sensor's time alone."""
    for name, sensor, lanes in (("lidar", LidarObservation, LANES), ("pixel", ImageObservation, 256)):
        env, envs = sensor(gym.make(PENDULUM)), sensor(gym.make_vec(PENDULUM, lanes))
        agent, simulator = ARS(env, seed=0).learn(1), envs.unwrapped.simulator
        envs.reset(seed=0)
        alone = functools.partial(envs.sensor.read, None, simulator.moment(), None)
        ours, theirs = best_seconds(functools.partial(pgenvs.rollout, env, agent, lanes, seed=0), alone, rounds=3)
        row(
            f"{name} rollouts of an agent, {lanes:,} lanes",
            ours / 200 / lanes,
            "the sensor alone",
            theirs / lanes,
            0.67,
        )


def learners():
    """Training where it is slowest, and how much of a baseline's time is ours."""
    import cProfile
    import pstats

    import torch

    torch.set_num_threads(1)
    for kind in (REINFORCE, ARS):
        row(
            f"{kind.__name__} training, a long run, per step",
            best_seconds(lambda kind=kind: kind(LQR, seed=0).learn(2e6), rounds=2)[0] / 2e6,
        )
        for label, env in (
            ("30 states", gym.make(LQR, plant="random:states=30,inputs=8")),
            ("LQG", gym.make("pgenvs/LQG-v0")),
        ):
            seconds = best_seconds(lambda kind=kind, env=env: kind(env, seed=0).learn(100_000), rounds=2)[0]
            row(f"{kind.__name__} training, {label}, per step", seconds / 100_000)
    for name, env_id, steps in [
        ("ppo", LQR, 40_000),
        ("sac", LQR, 10_000),
        ("ppo", PENDULUM, 20_000),
        ("sac", PENDULUM, 5000),
    ]:
        agent, profile = make_agent(name, env_id, seed=0).learn(steps // 4), cProfile.Profile()
        profile.runcall(agent.learn, steps)
        # Ours is all that SB3 calls in the env and in the callback, and what we do between its calls.
        stats = pstats.Stats(profile)
        ours = sum(
            spent[3]
            for (file, _, function), (*_, callers) in stats.stats.items()
            for (caller, *_), spent in callers.items()
            if "sb3" in Path(file).parts and "stable_baselines3" in caller and Path(file).name != "networks.py"
        )
        print(f"| SB3's share of our {name} on {env_id} | {1 - ours / stats.total_tt:.0%} | | | 90% |")


def gradients():
    import torch

    facts, plan = describe(gym.make(PENDULUM, **TWIN)), Plan(episode_keys(0, range(LANES)), 200)
    for hidden, goal in [((16,), 3), ((64, 64), 1)]:
        network = Network(3, 1, hidden, bias=True)
        policy = NetworkPolicy(network, 0.1 * rng.standard_normal((1, network.size)))
        rival = peers.jax_gradient(network.layers(policy.weights[0]), LANES, 200)
        ours = functools.partial(run_gradients, facts, policy, plan, 1)
        race(
            f"gradient of episodes, Pendulum, {'×'.join(map(str, hidden))} units",
            ours,
            {"JAX": rival},
            goal,
            200 * LANES,
            3,
        )
    for lanes in (64, LANES):
        envs, u = (
            pgenvs.TorchEnv(PENDULUM, lanes, **TWIN),
            torch.zeros(lanes, 1, dtype=torch.float64, requires_grad=True),
        )

        def ours(envs=envs, u=u):
            envs.reset()
            steps = [envs.step(u) for _ in range(32)]
            torch.stack([step[0].sum() + step[1].sum() for step in steps]).sum().backward()

        def rival(u=u):
            steps = [torch.rand(2, len(u), dtype=torch.float64)]
            for _ in range(32):
                steps.append(peers.pendulum(torch, *steps[-1][:2], u[:, 0]))
            torch.stack([step[2].sum() - step[3].sum() for step in steps[1:]]).sum().backward()

        race(f"`TorchEnv` step and backward pass, {lanes:,} lanes", ours, {"the plant in torch": rival}, 2, 32 * lanes)


def seconds_to_five_per_cent(make, chunk, limit):
    """Return training time up to the first check at which the gap is under 5%; `limit` if there is none."""
    env, agent, spent = gym.make(LQR), make(), 0.0
    while spent < limit:
        start = time.perf_counter()
        agent.learn(chunk, **({"reset_num_timesteps": False} if hasattr(agent, "device") else {}))
        spent += time.perf_counter() - start
        if pgenvs.optimality_gap(env, agent, episodes=128).gap < 0.05:
            break
    return spent


def training():
    import sb3_contrib
    import stable_baselines3 as sb3
    import torch
    from pgenvs.agents import SB3VecEnv
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)  # Faster than two, for networks this small.
    env = gym.make(LQR, oracle="off")
    rival = sb3_contrib.ARS("LinearPolicy", env, seed=0)
    race(
        "ARS training, per step",
        lambda: ARS(env, seed=0).learn(16_000),
        {"sb3-contrib ARS": lambda: rival.learn(16_000)},
        1000,
        16_000,
        1,
    )
    peers = {
        "our tuned PPO": lambda seed: make_agent("ppo", env, seed=seed),
        "our tuned SAC": lambda seed: make_agent("sac", env, seed=seed),
        "stock SB3 PPO": lambda seed: sb3.PPO("MlpPolicy", env, seed=seed),
        "stock SB3 SAC": lambda seed: sb3.SAC("MlpPolicy", env, seed=seed),
        "sb3-contrib ARS": lambda seed: sb3_contrib.ARS("LinearPolicy", env, seed=seed),
    }
    theirs, limit = {}, 90.0
    for name, make in peers.items():  # A run that is already slower than the best so far is cut short.
        theirs[name] = np.median(
            [seconds_to_five_per_cent(functools.partial(make, seed), 800, limit) for seed in range(5)]
        )
        limit = min(limit, theirs[name])
    best = min(theirs, key=theirs.get)
    for kind in (REINFORCE, ARS):
        kind(env).learn(1)
        ours = np.median(
            [seconds_to_five_per_cent(functools.partial(kind, env, seed=seed), 1, 9) for seed in range(10)]
        )
        row(f"time to a 5% gap, {kind.__name__}", ours, best, theirs[best], 400)
    envs = SB3VecEnv(PENDULUM, 16, **TWIN)
    ours, rival = (sb3.PPO("MlpPolicy", each, n_steps=256, seed=0) for each in (envs, make_vec_env("Pendulum-v1", 16)))
    alone = stepping(envs, np.zeros((16, 1), np.float32), 256)
    mine, other, env_time = best_seconds(lambda: ours.learn(4096), lambda: rival.learn(4096), alone, rounds=5)
    row(
        f"SB3 PPO on 16 envs, per step (our env is {env_time / mine:.1%} of it)",
        mine / 4096,
        "`DummyVecEnv`",
        other / 4096,
        1,
    )


def swing(x, u, w):
    speed = min(max(x[1] + 0.05 * (15 * np.sin(x[0]) + 3 * (u[0] + w[0])), -8.0), 8.0)
    return np.array([x[0] + 0.05 * speed, speed])


class Swing(pgenvs.NonlinearPlant):
    noises = 2

    def start(self):
        return (0, 0), (np.pi, 1)

    def limits(self):
        return [-2], [2]

    def step(self, x, u, w):
        return swing(x, u, 0.1 * w), wrap(x[0]) ** 2 + 0.1 * x[1] ** 2 + 0.001 * u[0] ** 2

    def sense(self, x, w):
        return np.cos(x[0] + 0.01 * w[1]), np.sin(x[0] + 0.01 * w[1])


def width():
    """Interfaces without a peer: time per step of one lane."""
    own = {"f": swing, "g": lambda x, e: np.array([np.cos(x[0] + e[0]), np.sin(x[0] + e[0])]), "W": 0.01, "V": 1e-4}
    own |= {"cost": lambda x, u: wrap(x[0]) ** 2 + 0.1 * x[1] ** 2 + 0.001 * u[0] ** 2, "x0_mean": [0, 0]}
    own |= {"action_bound": 2, "max_episode_steps": 200}
    cases = {name: (name, {}, None) for name in ("LQR", "LQG", "Pendulum", "CartPole", "Quadrotor", "Push", "Arm")}
    cases |= {"your own pendulum, as a class": ("Nonlinear", {"plant": Swing, "max_episode_steps": 200}, None)}
    cases |= {"the same, as f, g and cost": ("Nonlinear", own, None)}
    cases |= {"Pendulum, a mass per lane": ("Pendulum", {"randomise": {"mass": (0.5, 2)}}, None)}
    cases |= {
        f"LQR, {n:,} states": ("LQR", {"plant": f"random:states={n},inputs={1 + n // 8}"}, None) for n in (2, 37, 1000)
    }
    cases |= {"LQR, tracking with a delay": ("LQR", {"track": [0], "integral": True, "delay": 2}, None)}
    cases |= {"LQR, three plants": ("LQR", {"plant": [{"plant": "two-carts", "R": R} for R in (1, 2, 3)]}, None)}
    cases |= {"LQR, decayed for 3,000 steps": ("LQR", {"plant": "random:radius=0.5", "max_episode_steps": 3000}, None)}
    cases |= {"Pendulum, lidar": ("Pendulum", {}, LidarObservation), "PendulumPixels": ("PendulumPixels", {}, None)}
    weather = {"lighting": 0.5, "fog": 0.5, "rain": 0.5, "shake": 0.5, "pixel_noise": 0.02, "distractors": 3}
    cases |= {"PendulumPixels, all weather": ("PendulumPixels", weather, None)}
    print(
        "\n| per lane and step | single | 1 lane | 16 | 256 | 65,536 | `rollout`, 16 | 4,096 |\n|---|---|---|---|---|---|---|---|"
    )
    for label, (name, options, sensor) in cases.items():
        sensor, env = sensor or (lambda env: env), gym.make(f"pgenvs/{name}-v0", **options)
        length, env = env.spec.max_episode_steps, sensor(env)
        small = np.prod(env.observation_space.shape) < 50 and length < 1000
        cells = [show(best_seconds(run(env, length), rounds=3)[0] / length)]
        for lanes in (1, 16, 256, 65_536):
            envs = sensor(gym.make_vec(f"pgenvs/{name}-v0", lanes, **options)) if small or lanes < 1000 else None
            cells.append(show(best_seconds(run(envs, length), rounds=2)[0] / (length * lanes)) if envs else "")
        K = np.zeros((env.action_space.shape[0], env.observation_space.shape[0]))
        for lanes in (16, 4096):
            timed = len(env.observation_space.shape) == 1 and (K.shape[1] < 50 or lanes == 16)
            cells.append(
                show(
                    best_seconds(functools.partial(pgenvs.rollout, env, K, lanes, seed=0), rounds=3)[0]
                    / (length * lanes)
                )
                if timed
                else ""
            )
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def agents():
    env, K = gym.make(LQR), np.zeros((2, 4))
    print("\n| agent | per step |\n|---|---|")
    for name in AGENTS:
        make_agent(name, env, seed=0).learn(1)
        agent, start = make_agent(name, env, seed=0), time.perf_counter()
        agent.learn(8000 if name in ("ppo", "sac", "a2c", "trpo") else 200_000)
        print(f"| {name} | {show((time.perf_counter() - start) / agent.num_timesteps)} |", flush=True)
    objective = {"action_std": 0.5, "horizon": 20}
    audit = functools.partial(
        pgenvs.audit_gradient, make_estimator("gae", episodes=256, **objective), env, K, **objective
    )
    print(f"| an audit of GAE, in all | {show(best_seconds(audit, rounds=2)[0])} |")


def startup():
    def fresh(command, **variables):
        start = time.perf_counter()
        subprocess.run(command, check=True, env=os.environ | variables, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    first = [
        sys.executable,
        "-c",
        f"import gymnasium as gym; env = gym.make('pgenvs:{LQR}'); env.reset(); env.step([0, 0])",
    ]
    timed = "import time, gymnasium; t = time.perf_counter(); import pgenvs; print(time.perf_counter() - t)"
    print("\n| start-up | time | limit |\n|---|---|---|")
    print(
        f"| `import pgenvs` after Gymnasium | {show(min(float(subprocess.check_output([sys.executable, '-c', timed])) for _ in range(3)))} | 50 ms |"
    )
    with tempfile.TemporaryDirectory() as cache:
        print(
            f"| a whole process up to the first LQR step, new install | {show(fresh(first, NUMBA_CACHE_DIR=cache))} | 8 s |"
        )
        print(f"| the same afterwards | {show(min(fresh(first, NUMBA_CACHE_DIR=cache) for _ in range(3)))} | 1.5 s |")
        command = Path(sys.executable).with_name("pgenvs")
        print(f"| `pgenvs --help` | {show(min(fresh([command, '--help']) for _ in range(3)))} | 0.5 s |")
        for seeds, limit in [(100, "30 s"), (1000, "10× that")]:
            spent = fresh([command, "compare", "--seeds", str(seeds), "--out", f"{cache}/{seeds}"])
            print(f"| `pgenvs compare --seeds {seeds}`, report included | {show(spent)} | {limit} |", flush=True)


def machine():
    """The limits that the kernels are held against."""
    M, block = rng.standard_normal((1500, 1500)), np.zeros(2**26, np.uint8)
    product, fill = best_seconds(lambda: M @ M, lambda: block.fill(1))
    print(
        f"\nBLAS reaches {2 * 1500**3 / product / 1e9:.0f} GFLOP/s on all cores, and one core fills memory at {block.size / fill / 1e9:.0f} GB/s."
    )


SECTIONS = {
    f.__name__: f
    for f in (
        steps,
        vector,
        isolated_rivals,
        sensors,
        learners,
        episodes,
        oracle,
        sets,
        design,
        pixels,
        gradients,
        training,
        width,
        agents,
        startup,
        machine,
    )
}

if __name__ == "__main__":
    print("| work | pgenvs | best peer | ratio | goal |\n|---|---|---|---|---|")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
