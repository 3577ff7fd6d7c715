"""The oracle's part of `info`, solved once per gain."""

import contextlib
from typing import Any

import numpy as np

from .. import checks
from ..oracles.controllers import (
    CONTROLLERS,
    DynamicController,
    HistoryController,
    TimeVaryingGain,
    as_feedback,
    from_system,
)
from ..oracles.riccati import NoOptimumError
from ..oracles.truth import Truth

# Above so many states, those of a controller included, the keys are by default only in the `info` of `reset`.
_STEP_SIZE_LIMIT = 32
# Above so many, a history is not solved for until the user gives a gain on it.
_UNASKED_LIMIT = 256
# Where one evaluation takes more nanoseconds than this, `gym.make` does not wait for a search to give C_opt.
_SEARCH_LIMIT = 4e5
OPTIONS = ("K", "action_std", "horizon")


class OracleInfo:
    """Holds the user's gain and what the oracle says of it.

    Attributes:
        on_reset, on_step: Whether the keys are there.
        values: The keys, for one gain or with a leading axis of lanes.
    """

    def __init__(self, truth: Truth, mode: str | None, K: Any, lanes: int | None, usual_steps: int) -> None:
        self._usual_steps = usual_steps
        self._truth = truth
        self._lanes = lanes
        self._history = 1
        self._mode = None if mode is None else checks.choice("oracle", mode, ("step", "reset", "off"))
        self.on_reset = self._mode != "off" and truth.oracle is not None
        self.on_step = self.per_lane = False
        self.values: dict[str, Any] = {}
        self.settings: dict[str, Any] = {"K": K, "action_std": 0.0, "horizon": None}
        if K is not None or self.on_reset:
            self.set()

    def stack_history(self, length: int) -> None:
        """From now on, read a plain matrix as a gain on the last `length` measurements."""
        if self._truth.oracle is not None and self._truth.is_linear:
            plant = self._truth.oracle.plant
            K, self._history = self.settings["K"], length
            if plant.states + length * plant.outputs > _UNASKED_LIMIT and not np.any(K):
                self.settings["K"] = HistoryController(K, 1)
                self.on_step &= self._mode == "step"
                return
            if isinstance(K, np.ndarray):
                K = np.concatenate([K, np.zeros((*K.shape[:-1], length * plant.outputs - K.shape[-1]))], axis=-1)
            self.set(K=K)

    def set(self, **changes: Any) -> None:
        """Change some of K, action_std and horizon. If they are refused, nothing changes."""
        oracle, settings = self._truth.oracle, self.settings | changes
        if oracle is None:
            raise ValueError("This env has no oracle, so it takes no K, action_std or horizon.")
        plant, K = oracle.plant, from_system(settings["K"], oracle.plant.dt)
        if isinstance(K, TimeVaryingGain):
            raise ValueError("info describes a fixed gain. Give a TimeVaryingGain to oracle.evaluate or rollout.")
        if K is None:
            K = np.zeros((plant.inputs, self._history * plant.outputs))
        controller = K if self._history == 1 or isinstance(K, CONTROLLERS) else HistoryController(K, self._history)
        feedback = as_feedback(controller, plant.inputs, plant.outputs)
        gain = feedback.gain
        if gain.ndim > 2 and gain.shape[:-2] != (self._lanes,):
            allowed = "one gain" + (f", or a stack of {self._lanes}" if self._lanes else "")
            raise ValueError(f"K must be {allowed}; got shape {gain.shape}.")
        if self.on_reset:
            r = oracle.evaluate(controller, action_std=settings["action_std"], horizon=settings["horizon"])
            dynamic = isinstance(K, DynamicController)
            values = {"K": -gain if dynamic else gain, "P_K": r.P_K, "Sigma_K": r.Sigma_K, "C_K": r.C_K}
            values |= {"grad_C": r.grad_C.block if dynamic else r.grad_C, "stable": np.array(r.stable)}
            values |= {} if r.C_each is None else {"C_worst": r.C_worst}
            static = plant.sees_state or plant.mask is not None
            if oracle.against == "optimum" or (oracle.nanoseconds <= _SEARCH_LIMIT and (static or not plant.wiring)):
                with contextlib.suppress(NoOptimumError):  # Not even the infimum is known.
                    values["C_opt"] = np.full(gain.shape[:-2], oracle.optimal_cost(settings["horizon"]))[()]
            prefix = "" if self._truth.is_exact else "local_"
            self.values = {prefix + key: value for key, value in values.items()}
            if self._truth.equivalent is not None:
                least = self._truth.equivalent.optimal_cost(settings["horizon"] or self._usual_steps)
                self.values["C_opt"] = np.full(gain.shape[:-2], least)[()]
            self._arrays = [(key, value) for key, value in self.values.items() if isinstance(value, np.ndarray)]
            fields = np.dtype([(key, value.dtype, value.shape) for key, value in self.values.items()], align=True)
            self._record = np.array(tuple(self.values.values()), fields) if self._lanes and gain.ndim == 2 else None
        self.settings = settings | {"K": K if isinstance(K, CONTROLLERS) else gain.copy()}
        self.per_lane = gain.ndim > 2
        memory = (feedback.history - 1) * plant.outputs + len(feedback.start)
        cheap = plant.states + memory <= _STEP_SIZE_LIMIT and not self.per_lane
        self.on_step = self.on_reset and (self._mode == "step" or (self._mode is None and cheap))

    def single(self) -> dict[str, Any]:
        """Return fresh copies."""
        info = self.values.copy()
        for key, array in self._arrays:
            info[key] = array.copy()
        return info

    def batched(self, lanes: int) -> dict[str, Any]:
        """Return the keys with a leading axis of lanes: shared ones as read-only views of one fresh copy."""
        if (record := self._record) is None:
            return self.single()
        repeated = np.ndarray(lanes, record.dtype, record.tobytes(), 0, (0,))
        return {key: repeated[key] for key in self.values}

    def take_options(self, options: dict[str, Any], others: tuple[str, ...]) -> None:
        """Apply the options of `reset` that concern the oracle, and refuse unknown ones."""
        for key in options:
            checks.choice("reset option", key, OPTIONS + others)
        if changes := {key: options[key] for key in OPTIONS if key in options}:
            self.set(**changes)
