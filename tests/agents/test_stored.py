"""Files that a release wrote must open in every later one. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest
from pgenvs.agents import load
from pgenvs.agents.experiments.folder import read_run

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_agents_act_as_they_did(path):
    agent, expected = load(path), json.loads(path.with_name("actions.json").read_text())[path.stem]
    np.testing.assert_allclose(agent.predict(np.ones(agent.env.observation_space.shape))[0], expected, rtol=1e-5)


def test_stored_runs_open():
    run = read_run(STORED / "format-1/run.json")[1]
    assert (run.status, run.steps, run.values[0]) == ("ok", [0, 1600], pytest.approx(3.0175, abs=1e-4))
