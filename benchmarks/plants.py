"""Textbook plants for the learning benchmarks, as keywords of `gym.make`.

The defaults were tuned on the catalogue, `HARD` and `TUNING`. `TEXTBOOK` is for measuring,
though its bicycle prompted ARS's rate of decay.
"""

import numpy as np

LQR, LQG = "pgenvs/LQR-v0", "pgenvs/LQG-v0"

CATALOGUE = {
    name: {"id": LQR, "plant": name}
    for name in (
        "two-carts",
        "double-integrator",
        "laplacian",
        "large-transient",
        "boeing-747",
        "batch-reactor",
        "chain",
        "heat-rod",
        "random",
    )
} | {"noisy-carts": {"id": LQG}}
MOTOR = {"id": LQG, "A": [[0, 1, 0], [0, -10, 1], [0, -0.02, -2]], "B": [0, 0, 2], "C": [1, 0, 0], "Q": np.diag([100, 1, 0.01]), "R": 0.01, "W": 0.01, "V": 1e-4, "dt": 0.05}  # fmt: skip
CART_POLE = {"id": LQR, "A": [[0, 1, 0, 0], [0, -0.1818, 2.6727, 0], [0, 0, 0, 1], [0, -0.4545, 31.1818, 0]], "B": [0, 1.8182, 0, 4.5455], "Q": np.diag([5000, 0, 100, 0]), "dt": 0.01}  # fmt: skip

HARD = {"cart and pole": CART_POLE, "motor": MOTOR, "doyle, from its sensor": {"id": LQG, "plant": "doyle"}}

# fmt: off
TUNING = {
    "scalar, dear control": {"id": LQR, "A": 1.05, "B": 1, "Q": 1e-4},
    "scalar, very unstable": {"id": LQR, "A": 5, "B": 1, "W": 1},
    "triple integrator": {"id": LQR, "A": np.eye(3, k=1), "B": [0, 0, 1], "dt": 0.01},
    "noisy fine pendulum": {"id": LQR, "A": [[0, 1], [10, 0]], "B": [0, 1], "W": 0.1, "dt": 0.002},
    "from rest": {"id": LQR, "A": [[0, 1], [0, 0]], "B": [0, 1], "W": np.diag([0, 1]), "Sigma0": 0, "dt": 0.02},
    "one start": {"id": LQR, "A": [[0, 1, 0], [0, 0, 1], [1, -1, 0]], "B": [0, 0, 1], "Sigma0": 0, "x0_mean": [1, 0, 0], "dt": 0.05},
    "discounted": {"id": LQR, "plant": "batch-reactor", "W": 0.1, "gamma": 0.95},
    "random, unstable": {"id": LQR, "plant": "random:states=6,inputs=2,radius=1.5,seed=3"},
    "sensed mass": {"id": LQG, "A": [[0, 1], [0, 0]], "B": [0, 1], "C": [1, 0], "W": 1, "V": 0.01, "dt": 0.05},
    "sensed spring": {"id": LQG, "A": [[0, 1], [-4, -0.2]], "B": [0, 1], "C": [1, 0], "W": 0.1, "V": 0.1, "dt": 0.1},
    "sensed pendulum": {"id": LQG, "A": [[0, 1], [10, 0]], "B": [0, 1], "C": [1, 0], "W": 0.1, "V": 1e-4, "dt": 0.05},
}

TEXTBOOK = {
    # Unstable, or sampled finely.
    "magnetic levitation": {"id": LQR, "A": [[0, 1, 0], [980, 0, -2.8], [0, 0, -100]], "B": [0, 0, 100], "Q": np.diag([1e4, 1, 1]), "Sigma0": np.diag([1e-4, 1e-2, 1]), "dt": 0.002},
    "ball and beam": {"id": LQR, "A": [[0, 1, 0, 0], [0, 0, 7, 0], [0, 0, 0, 1], [0, 0, 0, 0]], "B": [0, 0, 0, 1], "Q": np.diag([10, 1, 1, 0.1]), "dt": 0.01},
    "helicopter in hover": {"id": LQR, "A": [[-0.4, 0, -0.01], [1, 0, 0], [-1.4, 9.8, -0.02]], "B": [6.3, 0, 9.8], "W": 0.01, "dt": 0.02},
    "VTOL aircraft": {"id": LQR, "A": [[-0.0366, 0.0271, 0.0188, -0.4555], [0.0482, -1.01, 0.0024, -4.0208], [0.1002, 0.3681, -0.707, 1.42], [0, 0, 1, 0]], "B": [[0.4422, 0.1761], [3.5446, -7.5922], [-5.52, 4.49], [0, 0]], "dt": 0.05},
    "bicycle": {"id": LQR, "A": [[0, 0, 1, 0], [0, 0, 0, 1], [9.49, -8.59, -0.32, -0.99], [11.72, 13.33, 11.03, -9.25]], "B": [0, 0, -0.124, 4.32], "Sigma0": 0.01, "dt": 0.02},
    "satellite with a flexible panel": {"id": LQR, "A": [[0, 1, 0, 0], [-0.91, -0.036, 0.91, 0.036], [0, 0, 0, 1], [0.091, 0.0036, -0.091, -0.0036]], "B": [0, 0, 0, 1], "dt": 0.02},
    "gantry crane": {"id": LQR, "A": [[0, 1, 0, 0], [0, 0, 39.2, 0], [0, 0, 0, 1], [0, 0, -4.9, 0]], "B": [0, 1e-3, 0, -1e-4], "Q": np.diag([1, 0, 100, 0]), "R": 1e-6, "Sigma0": np.diag([1, 0.1, 0.01, 0.01]), "dt": 0.02},
    "reaction-wheel pendulum": {"id": LQR, "A": [[0, 1, 0], [86.5, 0, 0], [-86.5, 0, 0]], "B": [0, -1.28, 245], "Q": np.diag([100, 1, 1e-4]), "Sigma0": np.diag([0.01, 0.1, 100]), "dt": 0.005},
    "unstable short period": {"id": LQR, "A": [[-2.24, 0.99], [44.7, -0.9]], "B": [-0.23, -45.9], "Sigma0": 0.01, "W": 1e-4, "dt": 0.0125},
    # Stable, at an ordinary rate.
    "aircraft pitch": {"id": LQR, "A": [[-0.313, 56.7, 0], [-0.0139, -0.426, 0], [0, 56.7, 0]], "B": [0.232, 0.0203, 0], "Q": np.diag([0, 0, 50]), "Sigma0": np.diag([0.01, 1e-5, 0.04]), "dt": 0.1},
    "quadruple tank": {"id": LQR, "A": [[-1 / 63, 0, 1 / 39, 0], [0, -1 / 91, 0, 1 / 56], [0, 0, -1 / 39, 0], [0, 0, 0, -1 / 56]], "B": [[0.048, 0], [0, 0.035], [0, 0.078], [0.056, 0]], "W": 0.01, "dt": 3},
    "quarter car": {"id": LQR, "A": [[0, 1, 0, -1], [-53.3, -3.33, 0, 3.33], [0, 0, 0, 1], [267, 16.7, -3167, -16.7]], "B": [0, 3.33, 0, -16.7], "Q": np.diag([1e3, 10, 1e4, 0.1]), "W": np.diag([0, 0, 1e-3, 0]), "Sigma0": np.diag([1e-3, 0.1, 1e-4, 0.1]), "dt": 0.02},
    "load frequency": {"id": LQR, "A": [[-0.05, 6, 0, 0], [0, -3.33, 3.33, 0], [-5.21, 0, -12.5, -12.5], [0.6, 0, 0, 0]], "B": [0, 0, 12.5, 0], "W": np.diag([0.01, 0, 0, 0]), "dt": 0.1},
    "ship's heading, from a compass": {"id": LQG, "A": [[0, 1], [0, -0.05]], "B": [0, 0.005], "C": [1, 0], "Q": np.diag([1, 0]), "R": 0.1, "W": np.diag([0, 1e-4]), "V": 0.1, "Sigma0": np.diag([1, 0.01]), "dt": 2},
}
# Control problems on textbook plants. The defaults were tuned on others.
CONTROL = {
    "aircraft pitch, to a set-point": TEXTBOOK["aircraft pitch"] | {"track": [2], "reference": {"std": 0.2}},
    "quadruple tank, with integrals and a delay": TEXTBOOK["quadruple tank"] | {"track": [0, 1], "integral": True, "delay": 1},
    "VTOL aircraft, with a mask": TEXTBOOK["VTOL aircraft"] | {"mask": [[1, 1, 0, 0], [0, 1, 1, 1]]},
    "a third-order lag, under PID": {"id": LQG, "num": [1], "den": [1, 3, 3, 1], "dt": 0.25, "R": 0.01, "Sigma0": 0, "pid": "PID"},
    "ball and beam, with three actuators": {"id": LQR, "plant": [{k: v for k, v in TEXTBOOK["ball and beam"].items() if k != "id"} | {"B": [0, 0, 0, gain]} for gain in (0.7, 1, 1.4)]},
    "quadruple tank, with an unseen disturbance": TEXTBOOK["quadruple tank"] | {"track": [0, 1], "integral": True, "disturbance": {"std": 0.5}},
}
# fmt: on
