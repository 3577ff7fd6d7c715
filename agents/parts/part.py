"""A part of an agent: a dataclass whose fields are its settings."""

import dataclasses
from typing import Any, ClassVar, TypeVar

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array

# The default of a setting that the agent chooses to suit its env. Once the agent is built, it holds the choice.
AUTO: Any = None


class IgnoredSettingError(ValueError):
    """A setting was given that would have no effect."""

    name = ""


@dataclasses.dataclass
class Part:
    """An agent works on a copy of each part that it is given.

    Attributes:
        saved: The attributes that the part learns and that an agent's file holds.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def arrays(self) -> dict[str, Array]:
        """Return what it has learnt so far."""
        return {name: np.asarray(getattr(self, name)) for name in self.saved if getattr(self, name) is not None}

    def restore(self, arrays: dict[str, Array]) -> None:
        """Take over what `arrays` returned."""
        for name in self.saved:
            if name in arrays:
                setattr(self, name, arrays[name] if arrays[name].ndim else arrays[name].item())


P = TypeVar("P", bound=Part)


def _family(kind: type[P]) -> list[type[P]]:
    return [kind, *(each for child in kind.__subclasses__() for each in _family(child))]


def build(name: str, value: Any, kind: type[P], **defaults: Any) -> P:
    """Return a fresh part from True, a table of its settings, or a part. `defaults` fill the settings left open.

    A table may name a subclass of `kind` under "part".
    """
    if isinstance(value, dict):
        kinds = {each.__name__: each for each in _family(kind)}
        value = dict(value)
        kind = kinds[checks.choice(f"part for {name}", value.pop("part", kind.__name__), kinds)]
        known = [field.name for field in dataclasses.fields(kind)]
        value = kind(**{checks.choice(f"setting of {name}", key, known): each for key, each in value.items()})
    elif value is True:
        value = kind()
    if not isinstance(value, kind):
        raise ValueError(
            f"{name} must be True, False, a {kind.__name__} or a table of its settings; got {value!r:.60}."
        )
    return dataclasses.replace(value, **{key: each for key, each in defaults.items() if getattr(value, key) is AUTO})
