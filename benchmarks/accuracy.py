"""Measure the oracle against routes that share no code with it.

    python benchmarks/accuracy.py [DAREX.json]

The optional file is a list of DAREX cases, each with name, A, B, Q, R and perhaps S (the cross weight).
"""

import json
import sys
from pathlib import Path

import gymnasium as gym
import mpmath
import numpy as np
import scipy.linalg

import pgenvs


def relative(found, exact):
    return np.abs(found - exact).max() / np.abs(exact).max()


def random_plants():
    errors = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        env = gym.make(
            "pgenvs/LQR-v0",
            plant=f"random:states={rng.integers(2, 13)},inputs={rng.integers(1, 5)},radius=0.8,seed={seed}",
        )
        oracle, p = env.unwrapped.oracle, env.unwrapped.plant
        K = 0.01 * rng.standard_normal((p.inputs, p.states))
        r, L, D = oracle.evaluate(K), p.A - p.B @ K, rng.standard_normal(K.shape)
        P, Sigma = (
            np.linalg.solve(np.eye(L.size) - np.kron(M, M), X.ravel()).reshape(L.shape)
            for M, X in [(L.T, p.Q + K.T @ K), (L, p.Sigma0)]
        )
        slope = (oracle.evaluate(K + 1e-6 * D).C_K - oracle.evaluate(K - 1e-6 * D).C_K) / 2e-6
        costs = pgenvs.rollout(env, K, 20_000, seed=seed).cost
        kronecker = max(relative(r.P_K, P), relative(r.grad_C, 2 * (K - p.B.T @ P @ L) @ Sigma))
        errors.append(
            [
                kronecker,
                abs(slope - np.sum(D * r.grad_C)) / np.linalg.norm(r.grad_C),
                (costs.mean() - r.C_K) / costs.std() * 20_000**0.5,
            ]
        )
    kronecker, differences, z = np.transpose(errors)
    print(
        f"200 random plants: worst error {kronecker.max():.1e} against Kronecker, {differences.max():.1e} against differences."
    )
    print(f"Sampled returns miss C(K) by {z.mean():.2f} ± {z.std():.2f} standard errors (0 ± 1 is right).")


def riccati_in_high_precision(p, K):
    """Newton's method with 60 digits, from a stabilising gain."""
    with mpmath.workdps(60):
        A, B, Q, R, N, K = (mpmath.matrix(M.tolist()) for M in (p.A, p.B, p.Q, p.R, p.N, K))
        for _ in range(3):
            P, L = Q + K.T * R * K - N * K - K.T * N.T, A - B * K
            while mpmath.mnorm(L, 1) > 1e-25:
                P, L = P + L.T * P * L, L * L
            K = mpmath.inverse(R + B.T * P * B) * (B.T * P * A + N.T)
        return np.array(P.tolist(), float)


def darex(path):
    for case in json.loads(Path(path).read_bytes()):
        try:
            p = pgenvs.LinearPlant(*(case[name] for name in "ABQR"), N=case.get("S"))
            best = pgenvs.Oracle(p).optimum()
        except ValueError as error:
            print(f"{case['name']}: refused: {error}")
            continue
        exact = np.array(case["X_exact"]) if p.states > 30 else riccati_in_high_precision(p, best.K)
        theirs = scipy.linalg.solve_discrete_are(p.A, p.B, p.Q, p.R, s=p.N)
        print(f"{case['name']}: error {relative(best.P_K, exact):.1e}, SciPy {relative(theirs, exact):.1e}")


if __name__ == "__main__":
    random_plants()
    if sys.argv[1:]:
        darex(sys.argv[1])
