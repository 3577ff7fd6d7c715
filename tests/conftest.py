import os
import signal

import pytest

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True, scope="session")
def hears_ctrl_c():
    """A process that a shell starts in the background ignores Ctrl-C, and the tests of it would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
