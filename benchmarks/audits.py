"""How often `pgenvs.audit_learner` is right.

    python benchmarks/audits.py [SECTION ...]

`libraries` needs Tianshou and TorchRL, and `skrl` that library. The probes were tuned on seeds from 100.
"""

import collections
import functools
import sys
import time

import library_learners
import small_learners

import pgenvs


def row(name, train, seeds, **options):
    began = time.perf_counter()
    audits = [pgenvs.audit_learner(train, seed=seed, quiet=True, **options) for seed in range(seeds)]
    counts = collections.Counter(" ".join([audit.verdict, *audit.findings[:1]]) for audit in audits)
    print(f"| {name} | {dict(counts)} | {(time.perf_counter() - began) / seeds:.1f} s |", flush=True)


def planted(learner, bugs):
    for bug in (None, *bugs):
        row(
            f"{learner.__name__}: {bug} ({bugs.get(bug, 'passed')})", functools.partial(learner, bug=bug), 20, workers=1
        )


def ppo():
    planted(small_learners.ppo, small_learners.PPO_BUGS)


def td3():
    planted(small_learners.td3, small_learners.TD3_BUGS)


def slow():
    for learner in (small_learners.ppo, small_learners.td3):
        for rate in (3e-4, 3e-5):
            row(f"{learner.__name__} at a rate of {rate}", functools.partial(learner, rate=rate), 3, most_steps=50_000)


def sb3():
    for algorithm in ("PPO", "A2C", "SAC", "TD3"):
        row(f"SB3 {algorithm}", functools.partial(library_learners.sb3, algorithm), 3)


def libraries():
    row("Tianshou PPO", library_learners.tianshou, 3)
    row("TorchRL PPO", library_learners.torchrl, 3)


def skrl():
    for settings in ({}, {"time_limit_bootstrap": True}):
        print(settings)
        pgenvs.audit_learner(functools.partial(library_learners.skrl, **settings))


if __name__ == "__main__":
    for section in sys.argv[1:] or ("ppo", "td3", "slow", "sb3"):
        globals()[section]()
