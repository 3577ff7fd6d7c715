"""Files that are whole or absent, carry a format version, and hold no pickle."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from pgenvs.checks import Array

from . import format_1

FORMAT = 2


@contextlib.contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is complete."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """Turn what JSON does not know into what it does."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"{value!r:.60} is not a number, string, list or table")


def stamped(kind: str, content: dict[str, Any]) -> str:
    """Return JSON that says what it is."""
    return json.dumps({"pgenvs": kind, **content, "format": FORMAT}, default=plain, indent=1)


def unstamped(kind: str, text: str | bytes) -> dict[str, Any]:
    """Read what `stamped` wrote, in this release or an earlier one. "format" says which."""
    content = json.loads(text)
    if not isinstance(content, dict) or content.pop("pgenvs", None) != kind:
        raise ValueError("it holds something else")
    if (version := content.get("format")) not in range(1, FORMAT + 1):
        raise ValueError(f"it has format {version}, and this release reads formats up to {FORMAT}; upgrade pgenvs")
    return content


@contextlib.contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    """Turn any failure to read a file into one clear error."""
    try:
        yield
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot read {path} as a pgenvs {kind}: {cause}") from error


def write_agent(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Write an agent as .npz: its arrays, and a JSON string named "header"."""
    content: dict[str, Any] = {"header": stamped("agent", header), **arrays}
    with atomic(path) as file:
        np.savez(file, allow_pickle=False, **content)


def read_agent(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Read what `write_agent` wrote."""
    with reading(path, "agent"), open(path, "rb") as file:
        arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        header = unstamped("agent", str(arrays.pop("header")))
        return format_1.upgrade_agent(header, arrays) if header["format"] == 1 else (header, arrays)
