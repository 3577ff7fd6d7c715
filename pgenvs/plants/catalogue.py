"""Named linear plants. A family takes its options in the name: "chain:masses=8"."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from .base import MAX_STATES
from .linear import LinearPlant


def _held(A: Any, B: Any, dt: float, **rest: Any) -> LinearPlant:
    """Sample the dynamics alone; the weights and covariances in `rest` are already per step."""
    sampled = LinearPlant(A, B, dt=dt)
    return LinearPlant(sampled.A, sampled.B, **rest, dt=dt, sampled=True)


def _tridiagonal(size: int, middle: float, side: float) -> Array:
    return middle * np.eye(size) + side * (np.eye(size, k=1) + np.eye(size, k=-1))


def two_carts() -> LinearPlant:
    """Two carts on springs, a force on each: the default of LQR-v0."""
    inverse_mass = np.diag([1.0, 0.5])
    springs, dampers = np.array([[2.5, -1.5], [-1.5, 1.5]]), np.array([[1.2, -0.4], [-0.4, 0.4]])
    A = np.block([[np.zeros((2, 2)), np.eye(2)], [-inverse_mass @ springs, -inverse_mass @ dampers]])
    B = np.vstack([np.zeros((2, 2)), inverse_mass])
    return _held(A, B, 0.5, Q=np.diag([2, 2, 1, 1]), R=np.diag([0.5, 1]), Sigma0=0.25)


def noisy_carts() -> LinearPlant:
    """The two carts with process noise and noisy position sensors: the default of LQG-v0."""
    return two_carts().replace(W=np.diag([0.001, 0.001, 0.02, 0.02]), C=np.eye(2, 4), V=0.01)


def double_integrator() -> LinearPlant:
    """A point mass (Recht, A Tour of Reinforcement Learning)."""
    return LinearPlant([[1, 1], [0, 1]], [0, 1], np.diag([1, 0]), W=1e-4)


def laplacian() -> LinearPlant:
    """Three slightly unstable coupled states (Dean et al.)."""
    return LinearPlant(_tridiagonal(3, 1.01, 0.01), np.eye(3), 1e-3, W=1)


def large_transient() -> LinearPlant:
    """Strongly unstable and non-normal (Dean et al.)."""
    return LinearPlant([[2, 0, 0], [4, 2, 0], [0, 4, 2]], np.eye(3), 10, W=1)


def boeing_747() -> LinearPlant:
    """Longitudinal flight."""
    A = [[0.99, 0.03, -0.02, -0.32], [0.01, 0.47, 4.7, 0], [0.02, -0.06, 0.4, 0], [0.01, -0.04, 0.72, 0.99]]
    return LinearPlant(A, [[0.01, 0.99], [-3.44, 1.66], [-0.83, 0.44], [-0.47, 0.25]])


def batch_reactor() -> LinearPlant:
    """An unstable chemical reactor."""
    A = [
        [1.178, 0.001, 0.511, -0.403],
        [-0.051, 0.661, -0.011, 0.061],
        [0.076, 0.335, 0.56, 0.382],
        [0, 0.335, 0.089, 0.849],
    ]
    return LinearPlant(A, [[0.004, -0.087], [0.467, 0.001], [0.213, -0.235], [0.213, -0.016]])


def doyle(q: float = 10.0, sigma: float = 10.0, dt: float = 0.1) -> LinearPlant:
    """Doyle's LQG problem, whose optimal controller has almost no gain margin."""
    ones = np.ones((2, 2))
    return LinearPlant([[1, 1], [0, 1]], [0, 1], q * ones, W=sigma * ones, C=[1, 0], V=1, dt=dt)


def chain(masses: int = 4) -> LinearPlant:
    """Unit masses joined by springs between two walls, a force on every second one."""
    masses = checks.count("masses", masses, 1, MAX_STATES // 2)
    springs, eye = _tridiagonal(masses, 2, -1), np.eye(masses)
    A = np.block([[0 * eye, eye], [-springs, -0.1 * (springs + eye)]])
    return _held(A, np.vstack([0 * eye, eye])[:, ::2], 0.5)


def heat_rod(states: int = 10, inputs: int = 2) -> LinearPlant:
    """Temperatures along a rod with cold ends and evenly spaced heaters."""
    states = checks.count("states", states, 1, MAX_STATES)
    inputs = checks.count("inputs", inputs, 1, states)
    heaters = (2 * np.arange(inputs) + 1) * states // (2 * inputs)
    return _held(_tridiagonal(states, -2, 1), np.eye(states)[:, heaters], 0.5)


def random(states: int = 4, inputs: int = 2, radius: float = 0.9, seed: int = 0) -> LinearPlant:
    """Gaussian A and B, with A scaled to this spectral radius."""
    states, inputs = (checks.count("states", states, 1, MAX_STATES), checks.count("inputs", inputs, 1, MAX_STATES))
    rng = np.random.default_rng(checks.count("seed", seed, 0))
    A = rng.standard_normal((states, states))
    A *= checks.number("radius", radius) / np.abs(np.linalg.eigvals(A)).max()
    return LinearPlant(A, rng.standard_normal((states, inputs)) / np.sqrt(states))


_MAKERS: tuple[Callable[..., LinearPlant], ...] = (
    two_carts, noisy_carts, double_integrator, laplacian, large_transient, boeing_747, batch_reactor, doyle,
    chain, heat_rod, random,
)  # fmt: skip
CATALOGUE = {maker.__name__.replace("_", "-"): maker for maker in _MAKERS}


def from_name(text: str) -> LinearPlant:
    """Build "name" or "name:option=value,option=value"."""
    name, _, listed = text.partition(":")
    maker = CATALOGUE[checks.choice("plant", name, CATALOGUE)]
    options: dict[str, float] = {}
    for item in filter(None, listed.split(",")):
        key, _, value = item.partition("=")
        key = checks.choice(f"option of {name}", key.strip(), inspect.signature(maker).parameters)
        try:
            options[key] = float(value)
        except ValueError:
            raise ValueError(f"Write the options of a plant as {name}:{key}=NUMBER; got {text!r}.") from None
    return maker(**options)
