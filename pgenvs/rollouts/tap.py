"""Listen to the steps of an env that lies beneath a user's wrappers."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def tapped(env: Any, **listeners: Callable[[tuple[Any, ...], Any], None]) -> Iterator[None]:
    """While this lasts, each named method of `env` tells its listener what it was given and what it returned."""
    patched = {name: vars(env)[name] for name in listeners if name in vars(env)}

    def overheard(method: Callable[..., Any], listener: Callable[..., None]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            result = method(*arguments, **keywords)
            listener(arguments, result)
            return result

        return call

    vars(env).update({name: overheard(getattr(env, name), listener) for name, listener in listeners.items()})
    try:
        yield
    finally:
        for name in listeners:
            del vars(env)[name]
        vars(env).update(patched)
