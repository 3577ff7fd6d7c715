"""What to compare: envs × agents × settings × seeds, checked before anything runs."""

import contextlib
import dataclasses
import difflib
import functools
import hashlib
import inspect
import itertools
import json
import os
import sys
import tomllib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pgenvs import checks
from pgenvs.fingerprint import Fingerprint, is_users_own
from pgenvs.plants.files import READERS
from pgenvs.plants.linear import LinearPlant
from pgenvs.plants.plant_set import PlantSet
from pgenvs.plants.sources import KEYWORDS
from pgenvs.rollouts.describe import describe

from ..base import Agent
from ..registry import AGENTS, agent_class, checked_settings, import_from_here
from ..saving import as_data
from . import fairness
from .suites import Suite, find_suite

KEYS = ("envs", "agents", "seeds", "steps", "target", "suite")


@dataclass(frozen=True, eq=False)
class EnvChoice:
    """An env: an id with keywords, an `EnvSpec`, or a function that makes one.

    Attributes:
        plant: For a function, a digest of the plant that it made, whatever it read to make it.
        steps: The budget of its runs, if that is not the study's.
    """

    label: str
    source: Any
    options: dict[str, Any]
    plant: str = ""
    steps: int | None = None

    def make(self, **extra: Any) -> Any:
        """Return a new env."""
        return (self.source if callable(self.source) else functools.partial(gym.make, self.source))(
            **self.options, **extra
        )


@dataclass(frozen=True, eq=False)
class AgentChoice:
    """An agent's class with one choice of settings, and its own budget of `steps` if that is not the study's.

    Attributes:
        family, swept: The label that it shares with the rest of a sweep, and its own values in that.
    """

    label: str
    kind: Any
    settings: dict[str, Any]
    steps: int | None = None
    family: str = ""
    swept: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Study:
    """A whole comparison. `target` is the gap that runs are to reach and keep.

    Attributes:
        in_use: For each env and agent, the settings that the agent chose there; None unless it is an `Agent`.
        help: Likewise, what it sees and what help it has, in words.
        suite: The suite that it is, if its envs, budgets and seeds are exactly those.
    """

    envs: tuple[EnvChoice, ...]
    agents: tuple[AgentChoice, ...]
    seeds: Sequence[int]
    steps: int
    target: float
    in_use: list[list[dict[str, Any] | None]]
    help: list[list[list[str]]]
    suite: Suite | None = None

    def groups(self) -> Iterator[tuple[int, int]]:
        """Yield the index of each env with that of each agent."""
        return itertools.product(range(len(self.envs)), range(len(self.agents)))

    def budget(self, env: int, agent: int) -> int:
        """Return the steps of each run of the env and the agent with these indices."""
        return self.agents[agent].steps or self.envs[env].steps or self.steps

    def sweeps(self) -> list[dict[str, Any]]:
        """Return each agent's place in a sweep, as JSON data."""
        return [{"family": agent.family, "values": _describe(agent.swept)} for agent in self.agents]

    def identity(self) -> dict[str, Any]:
        """Return everything that decides the results, as JSON data."""
        agents = [{"label": a.label, "class": a.kind, "settings": a.settings, "steps": a.steps} for a in self.agents]
        content = {"envs": self.envs, "agents": agents, "seeds": list(self.seeds), "steps": self.steps}
        content |= {"defaults": self.in_use} | ({"suite": self.suite.stamp} if self.suite else {})
        return {name: _describe(value) for name, value in content.items()}


def _describe(value: Any) -> Any:
    """Return JSON data that changes whenever the value does. Code is known by its name and source."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {str(key): _describe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(each) for each in value]
    if isinstance(value, LinearPlant | PlantSet):
        return _describe(value.recipe())
    if isinstance(value, functools.partial):
        return _describe([value.func, value.args, value.keywords])
    if inspect.isclass(value) or inspect.isroutine(value):
        name = f"{value.__module__}:{value.__qualname__}"
        if not is_users_own(value.__module__):
            return name
        source = ""
        with contextlib.suppress(OSError, TypeError):  # Code typed at a prompt has no source.
            source = inspect.getsource(value if value.__module__ == "__main__" else sys.modules[value.__module__])
        return {
            "code": name,
            "source": hashlib.sha256(source.encode()).hexdigest()[:16],
            "reads": Fingerprint(value).digest,
        }
    if dataclasses.is_dataclass(value) and not hasattr(value, "module"):
        return {field.name: _describe(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "state_dict"):
        weights = b"".join(each.numpy().tobytes() for each in value.state_dict().values())
        return {"module": repr(value), "weights": hashlib.sha256(weights).hexdigest()[:16]}
    return repr(value)


def _table(what: str, entry: Any, key: str) -> dict[str, Any]:
    table = dict(entry) if isinstance(entry, dict) else {key: entry}
    if key not in table:
        raise ValueError(f"Each of the {what} needs {key!r}; got the keys {', '.join(table) or 'none'}.")
    return table


def _labelled(name: str, options: dict[str, Any]) -> str:
    shown = [f"{key}={value}" for key, value in options.items() if len(str(value)) < 40]
    return f"{name} ({', '.join(shown)})" if shown else name


def _is_file(plant: Any) -> bool:
    return isinstance(plant, str | os.PathLike) and Path(plant).suffix.lower() in READERS


def choose_env(entry: Any, folder: Path = Path()) -> EnvChoice:
    """Check an id, an env, a function, or a table with "id", "label", "steps" and the keywords of `gym.make`."""
    options = _table("envs", entry, "id")
    source, label = options.pop("id"), options.pop("label", None)
    own_steps = callable(source) and "steps" in inspect.signature(source).parameters
    steps = checks.count("An env's steps", options.pop("steps")) if "steps" in options and not own_steps else None
    if isinstance(source, gym.Env):
        if source.spec is None:
            raise ValueError("This env was not made by gym.make, so workers cannot make it. Give a function that does.")
        source = source.spec
    if isinstance(source, str) and ":" in source:
        import_from_here()
    if isinstance(source, str) and ":" not in source and source not in gym.registry:
        ours = [name for name in gym.registry if name.startswith("pgenvs/")]
        nearest = difflib.get_close_matches(source, [*ours, *gym.registry], 1, 0.4)
        checks.choice("env", source, dict.fromkeys([*nearest, *ours]))
    name = getattr(source, "id", getattr(source, "__name__", str(source))).removeprefix("pgenvs/")
    plant = options.get("plant")
    is_file = _is_file(plant)
    label = (
        _labelled(name, options | ({"plant": Path(options["plant"]).name} if is_file else {}))
        if label is None
        else label
    )
    if is_file:
        options["plant"] = folder / options["plant"]
    elif isinstance(plant, list | tuple):
        options["plant"] = [folder / each if _is_file(each) else each for each in plant]
    choice = EnvChoice(str(label), source, options)
    env = choice.make()
    facts = describe(env)
    if isinstance(source, str) and inspect.isclass(facts.base.spec.kwargs.get("problem")):
        # A user registered this id. Workers get its class; and edited code is another study.
        choice = EnvChoice(str(label), gym.spec(facts.base.spec.id), options)
    if facts.time_limit is None:
        raise ValueError(f"{label} has no time limit, so its episodes cannot be scored. Give max_episode_steps.")
    if "plant" in options and facts.linear_oracle is not None:
        # Workers get the matrices, not the file; and an edited file is another study.
        rest = {key: value for key, value in options.items() if key not in KEYWORDS}
        choice = EnvChoice(str(label), source, rest | {"plant": facts.linear_oracle.plant})
    elif callable(source) and facts.task is not None:
        made = json.dumps([_describe(facts.task.plant), facts.time_limit])
        choice = EnvChoice(str(label), source, options, hashlib.sha256(made.encode()).hexdigest()[:16])
    env.close()
    return dataclasses.replace(choice, steps=steps)


def choose_agents(entry: Any) -> Iterator[AgentChoice]:
    """Check a name, a class, or a table with "name", "label", "steps", settings, and lists of them under "sweep"."""
    settings = _table("agents", entry, "name")
    name, label, sweep = settings.pop("name"), settings.pop("label", None), settings.pop("sweep", {})
    kind, implied = agent_class(name)
    if not isinstance(sweep, dict) or not all(isinstance(values, list | tuple) and values for values in sweep.values()):
        raise ValueError(
            f"sweep must give a list of values for each setting, as in step_size = [0.1, 0.3]; got {sweep}."
        )
    if "seed" in settings | sweep:
        raise ValueError("An agent cannot have a seed of its own in a comparison. Give seeds.")
    if missing := [method for method in ("learn", "predict") if inspect.isclass(kind) and not hasattr(kind, method)]:
        raise ValueError(f"The agent {name} has no {missing[0]} method.")
    for values in itertools.product(*sweep.values()):
        swept = dict(zip(sweep, values, strict=True))
        base, shown = (name if name in AGENTS else kind.__name__, settings) if label is None else (str(label), {})
        text = _labelled(base, shown | swept)
        chosen, steps = settings | swept, None
        if "steps" in chosen and "steps" not in inspect.signature(kind).parameters:
            steps = checks.count(f"The steps of {text}", chosen.pop("steps"))
        yield AgentChoice(text, kind, implied | checked_settings(kind, chosen), steps, _labelled(base, shown), swept)


def listed(entries: Any) -> list[Any]:
    """Return one entry, or several, as a list."""
    return list(entries) if isinstance(entries, list | tuple) else [entries]


def with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Fill in the arguments of `make_study` that are missing or None: from the suite, if one is named."""
    given = {key: value for key, value in given.items() if value is not None}
    usual = {"envs": "pgenvs/LQR-v0", "agents": ("reinforce", "ars"), "seeds": 10, "steps": 40_000, "target": 0.05}
    if "suite" in given:
        suite = find_suite(given["suite"])
        usual |= suite.arguments()
        if "steps" in given:
            usual["envs"] = [entry | {"steps": given["steps"]} for entry in suite.arguments()["envs"]]
        elif suite.path.exists() and not given.keys() & {"envs", "seeds"}:  # The stored baselines are enough.
            usual["agents"] = ()
    return usual | given


def _is_suite(suite: Suite, envs: Any, agents: Sequence[AgentChoice], seeds: Sequence[int]) -> bool:
    same_envs = _describe(listed(envs)) == _describe(suite.arguments()["envs"])
    return same_envs and list(seeds) == list(range(suite.seeds)) and not any(agent.steps for agent in agents)


def make_study(
    envs: Any, agents: Any, seeds: Any, steps: int, target: float, suite: str | None = None, folder: Path = Path()
) -> Study:
    """Check a comparison. Each of our agents is built once on each env, so that it can refuse now."""
    seeds = (
        [checks.count("A seed", seed, 0) for seed in seeds]
        if np.ndim(seeds)
        else range(checks.count("seeds", seeds, 1, 10**6))
    )
    steps, target = (
        checks.count("steps", steps),
        checks.number("target (a share, such as 0.05)", target, 0, 1, above=True),
    )
    chosen = tuple(choice for entry in listed(agents) for choice in choose_agents(entry))
    named = find_suite(suite) if suite and _is_suite(find_suite(suite), envs, chosen, seeds) else None
    if suite and not named:
        warnings.warn(
            f"With other envs, budgets or seeds this is not the {suite} suite, and has no baselines.", stacklevel=2
        )
    choices = tuple(choose_env(entry, folder) for entry in listed(envs))
    study = Study(choices, chosen, seeds, steps, target, [], [], named)
    for what, names in (
        ("envs", [e.label for e in study.envs]),
        ("agents", [a.label for a in chosen]),
        ("seeds", list(seeds)),
    ):
        if not (names or (named and named.path.exists())) or len(set(names)) < len(names):
            raise ValueError(f"{what} must list at least one, and none twice (a label tells two apart); got {names}.")
    for env in study.envs:
        facts = describe(env.make())
        in_use = [_settings_in_use(agent, facts.env, env.label, bool(named)) for agent in chosen]
        study.in_use.append(in_use)
        study.help.append([fairness.describe_help(settings, facts.is_image) for settings in in_use])
    return study


def _settings_in_use(choice: AgentChoice, env: Any, env_label: str, may_fail: bool) -> dict[str, Any] | None:
    """Build an agent, and return its settings as data."""
    if not (inspect.isclass(choice.kind) and issubclass(choice.kind, Agent)):
        return None
    try:
        settings = choice.kind(env, seed=0, **choice.settings).settings()
    except ValueError as error:
        if may_fail:  # A suite cannot leave out an env, so these runs fail, and count as the worst.
            return None
        raise ValueError(f"{choice.label} cannot run on {env_label}: {error}") from error
    del settings["seed"]
    described: dict[str, Any] = _describe({name: as_data(value) for name, value in settings.items()})
    return described


def stored_env(stored: dict[str, Any]) -> EnvChoice | None:
    """Return a linear env as `Study.identity` described it, or None if it is another env or was made by code."""
    source, options = stored["source"], stored["options"]
    if isinstance(source, dict) and "entry_point" in source and not source["additional_wrappers"]:  # An EnvSpec.
        options = source["kwargs"] | {"max_episode_steps": source["max_episode_steps"]} | options
        source = source["id"]
    if not isinstance(source, str) or not source.removeprefix("pgenvs:").startswith("pgenvs/LQ"):
        return None
    try:
        choice = EnvChoice(stored["label"], source, options, steps=stored.get("steps"))
        choice.make()
    except (ValueError, TypeError):  # Its plant was a file that has gone, or an object known only by its name.
        return None
    return choice


def read_study(path: Path) -> dict[str, Any]:
    """Return the arguments of `make_study` that a TOML file holds."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot read the study {path} as TOML in UTF-8: {error}") from error
    if not content:
        raise ValueError(f"The study {path} is empty.")
    return {checks.choice(f"key in {path}:", key, KEYS): value for key, value in content.items()} | {
        "folder": path.parent
    }
