"""The ids that Gymnasium knows."""

import gymnasium as gym

# Name: (episode length, description).
ENVIRONMENTS = {
    "LQR": (100, "linear state feedback with exact oracles"),
    "LQG": (100, "linear output feedback with exact oracles"),
    "Pendulum": (200, "swing-up or balance from an angle sensor"),
    "CartPole": (200, "balance or swing-up from positions"),
    "Quadrotor": (200, "planar tracking in gusts"),
    "Push": (100, "a finger pushes a puck to a goal"),
    "Nonlinear": (100, "your own f, g and cost"),
}
_ENTRY_POINTS = {
    "": ("pgenvs.envs.single:PlantEnv", "pgenvs.envs.vector:PlantVectorEnv"),
    "Pixels": ("pgenvs.envs.wrappers:pixel_env", "pgenvs.envs.wrappers:pixel_vector_env"),
}


def register_all() -> None:
    """Register each environment, and its twin that is seen through a camera."""
    for name, (steps, _) in ENVIRONMENTS.items():
        for suffix, (single, vector) in _ENTRY_POINTS.items():
            gym.register(
                f"pgenvs/{name}{suffix}-v0",
                entry_point=single,
                vector_entry_point=vector,
                kwargs={"problem": name},
                max_episode_steps=steps,
                # The envs check actions and call order themselves, for less than these wrappers cost.
                order_enforce=False,
                disable_env_checker=True,
            )
