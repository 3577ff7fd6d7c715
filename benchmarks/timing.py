"""How every benchmark here takes a time."""

import time
import timeit


def _timed(timer, count):
    time.sleep(0.15)  # BLAS threads spin for a while after their work, and would slow whoever comes next.
    return timer.timeit(count) / count


def best_seconds(*functions, rounds=7):
    """Return the best time per call of each function. Taking turns keeps a slow spell from favouring one."""
    timers = [timeit.Timer(function) for function in functions]
    for timer in timers:
        timer.timeit(1)
    counts = [max(1, int(0.1 / (timer.timeit(1)))) for timer in timers]
    times = [[_timed(timer, count) for timer, count in zip(timers, counts, strict=True)] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def episode(env, action, steps):
    """Return a function that runs one episode of a single env, reset included."""

    def run():
        env.reset()
        for _ in range(steps):
            env.step(action)

    env.reset(seed=0)
    return run


def stepping(envs, actions, steps):
    """Return a function that steps a vector env through an episode and its autoreset."""

    def run():
        for _ in range(steps):
            envs.step(actions)

    envs.reset()
    return run
