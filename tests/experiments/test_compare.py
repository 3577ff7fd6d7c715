import csv
import importlib
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import LQR
from pgenvs.agents import ARS, compare
from pgenvs.agents.experiments.cli import main
from pgenvs.agents.experiments.run import Run
from pgenvs.agents.experiments.statistics import summarise
from PIL import Image

import pgenvs

COMMAND = str(Path(sys.executable).with_name("pgenvs"))
OWN_AGENT = """
import os, time
import numpy as np

class Mine:
    def __init__(self, env, seed=None, trouble="", pause=0.0):
        self.env, self.seed, self.trouble, self.pause = env, seed, trouble, pause
        self.gain = 0.05 * np.random.rand(2, 4)

    def learn(self, steps, callback=None):
        time.sleep(self.pause)
        if self.seed == 1 and self.trouble:
            os._exit(1) if self.trouble == "crash" else 1 / 0
        for _ in range(steps):
            self.env.step(np.zeros(2))

    def predict(self, x):
        return -x @ self.gain.T, None
"""


def rows(folder, name="results.csv"):
    with open(Path(folder, name), encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def values(folder):
    return [(row["agent"], row["seed"], row["steps"], row["value"]) for row in rows(folder, "curves.csv")]


@pytest.fixture
def own_agent(here, monkeypatch):
    (here / "mine.py").write_text(OWN_AGENT)
    monkeypatch.syspath_prepend(here)
    yield "mine:Mine"
    sys.modules.pop("mine", None)


def test_a_study_file_gives_every_output_and_keeps_names_as_text(here):
    name = "=1+1 <script>$x_{$ [red]/.."
    (here / "plant.json").write_text('{"A": [[0.9, 0.2], [0, 0.8]], "B": [0, 1]}')
    text = f"""steps = 5e3
seeds = 3
envs = [{{id = "{LQR}", plant = "plant.json", label = "{name}"}}]
[[agents]]\nname = "ars"\nlabel = "{name}"\nsweep.step_size = [0.1, 0.3]
[[agents]]\nname = "lbfgs"\nK0 = [0.1, 0.1]\n"""
    (here / "study.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert main(["compare", "study.toml", "--out", "out", "--workers", "1"]) == 0
    expected = {
        "curves-1.png",
        "curves-1.pdf",
        "landscape-1.png",
        "landscape-1.pdf",
        "report.html",
        "table.md",
        "table.tex",
        "sensitivity-1.png",
        "sensitivity-1.pdf",
        "study.json",
        "runs",
    }
    assert {path.name for path in (here / "out").iterdir()} == expected | {"results.csv", "curves.csv", "summary.csv"}
    results, page = rows("out"), (here / "out/report.html").read_text("utf-8")
    assert len(results) == 9
    assert all(int(row["steps"]) <= 5000 for row in results)
    assert results[0]["env"] == f"'{name}"
    assert (results[0]["uses_model"], results[-1]["uses_model"], results[-1]["given_start"]) == (
        "False",
        "True",
        "True",
    )
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_other_settings_never_mix_with_a_folders_results(here):
    settings = {"agents": "ars", "seeds": 2, "steps": 2000, "out": "out", "workers": 1, "quiet": True}
    compare(**settings)
    before = (here / "out/results.csv").read_bytes()
    for change in (
        {"steps": 3000},
        {"agents": {"name": "ars", "label": "ars", "top": 2}},
        {"envs": {"id": LQR, "R": 2}},
    ):
        with pytest.raises(ValueError, match="other"):
            compare(**settings | change)
    compare(**settings)
    assert (here / "out/results.csv").read_bytes() == before  # The same seconds: nothing ran again.
    assert compare(**settings | {"seeds": 3}).summaries[0].runs == 3
    assert (here / "out/results.csv").read_bytes().startswith(before)
    settings["seeds"] = 3
    next((here / "out/runs").iterdir()).write_text('{"pgenvs": "ru')
    with pytest.raises(ValueError, match="delete it"):
        compare(**settings)


def test_an_agent_may_have_its_own_budget(here):
    settings = {"seeds": 1, "steps": 4000, "out": "out", "workers": 1, "quiet": True}
    usual, own = compare(agents=["ars", {"name": "ars", "label": "long", "steps": 12_000}], **settings).summaries
    assert 3000 < usual.steps <= 4000
    assert 11_000 < own.steps <= 12_000
    assert "long had 12,000" in (here / "out/report.html").read_text("utf-8")
    with pytest.raises(ValueError, match="other agents"):
        compare(agents=["ars", {"name": "ars", "label": "long", "steps": 8000}], **settings)


def test_a_failing_or_crashing_run_is_counted_and_stops_no_other(own_agent):
    assert (
        main(
            [
                "compare",
                "--agents",
                own_agent,
                "--sweep",
                f'{own_agent}.trouble=["raise","crash"]',
                "--seeds",
                "3",
                "--steps",
                "50",
                "--out",
                "out",
                "--workers",
                "2",
            ]
        )
        == 1
    )
    results = rows("out")
    assert [row["status"] for row in results] == ["ok", "failed", "ok"] * 2
    assert (results[0]["steps"], results[1]["value"]) == ("50", "inf")
    assert "ZeroDivisionError" in results[1]["error"]


def test_killed_at_random_moments_it_resumes_to_the_same_results(here):
    command = [COMMAND, "compare", "--seeds", "12", "--steps", "40000", "--workers", "2", "--out", "killed"]
    rng = random.Random(0)
    for sign in (signal.SIGKILL, signal.SIGINT):
        before = len(list(here.glob("killed/runs/*.json")))
        process = subprocess.Popen(
            command, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while process.poll() is None and len(list(here.glob("killed/runs/*.json"))) == before:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.03))
        os.killpg(process.pid, sign)
        assert process.wait() != 0
    assert main(command[1:]) == 0
    compare(seeds=12, workers=1, out="whole", quiet=True)
    assert values("killed") == values("whole")


def test_a_cluster_without_the_users_files_survives_a_killed_worker(own_agent, here):
    from distributed import Client, LocalCluster

    settings = {"agents": [{"name": own_agent, "pause": 0.1}, "ars"], "seeds": 8, "steps": 2000, "quiet": True}
    (elsewhere := here / "elsewhere").mkdir()
    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}
    ) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--nthreads", "1"]
        command += ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(command, cwd=elsewhere, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with Client(cluster) as client, ThreadPoolExecutor(1) as pool:
                client.wait_for_workers(2, 60)
                running = pool.submit(compare, **settings, cluster=cluster.scheduler_address, out="cluster")
                while not running.done() and not list(here.glob("cluster/runs/*.json")):
                    time.sleep(0.005)
                workers[0].kill()
                assert not running.done()
                assert running.result(120).failed == 0
        finally:
            for worker in workers:
                worker.kill()
    compare(**settings, workers=1, out="local")
    assert values("cluster") == values("local")


def test_nonlinear_and_foreign_envs_get_their_own_metric(here):
    envs = [{"id": name, "max_episode_steps": 20} for name in ("pgenvs/CartPole-v0", "Pendulum-v1")]
    result = compare(envs, "ars", seeds=1, steps=2000, workers=1, quiet=True)
    assert [summary.metric for summary in result.summaries] == ["gap", "return"]


def test_statistics_count_diverged_and_failed_runs_as_the_worst():
    good = [
        Run(steps=[0, 10, 20], seconds=[0, 1, 2], values=[3, value, value], stable=True)
        for value in (0.01, 0.02, 0.03, 0.2, 0.4, 0.6)
    ]
    bad = [Run(status="diverged", steps=[20], seconds=[2], values=[np.inf], stable=False), Run(status="failed")]
    s = summarise("env", "agent", "gap", good + bad, 0.25)
    assert (s.median, s.iqm, s.stable, s.reached, s.diverged, s.failed) == pytest.approx((0.3, 0.3075, 0.75, 0.5, 1, 1))
    assert s.median_low < s.median < s.median_high == s.steps_to_target == np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare --agents reinfroce", "Did you mean 'reinforce'"),
        ("compare --envs pgenvs/LQR-v1", "Did you mean 'pgenvs/LQR-v0'"),
        ("compare --set ars.stepsize=1", "Did you mean 'step_size'"),
        ("compare --agents nowhere:Agent", "Cannot import"),
        ("compare --agents lspi --envs pgenvs/LQRPixels-v0", "lspi cannot run on"),
        ("compare study.toml", "Did you mean 'seeds'"),
        ("compare --seeds 0", "seeds must"),
        ("solve missing.mat", "does not exist"),
        ("play study.toml", "Cannot read"),
        ("train --out study.toml", "exists"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(here, capsys, arguments, message):
    (here / "study.toml").write_text("seed = 3")
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in here.iterdir()] == ["study.toml"]


def test_the_other_commands(here, capsys):
    for command in (
        "list",
        "solve two-carts",
        "solve doyle",
        "train --plant chain --steps 2000",
        "play agent.npz --gif a.gif",
        "audit --calls 20 --horizon 5",
    ):
        assert main(command.split()) == 0
    printed = capsys.readouterr().out
    assert all(
        text in printed for text in ("boeing-747", "C* = 5.41875", "open-loop cost = 21.76993", "Kalman", "two-point")
    )
    with Image.open("a.gif") as gif:
        assert gif.n_frames > 10
    assert (here / "runs/audit.png").exists()


def test_reaching_the_target_means_staying_there():
    run = Run(steps=[0, 10, 20, 30], seconds=[0, 1, 2, 3], values=[3, 0.04, 0.06, 0.03])
    assert summarise("env", "agent", "gap", [run], 0.05).steps_to_target == 30
    assert summarise("env", "agent", "gap", [run], 0.02).reached == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_an_env_function_is_another_study_once_what_it_reads_has_changed(here, monkeypatch, workers):
    (here / "knobs.py").write_text("A = 0.1")
    (here / "maker.py").write_text(
        f"import gymnasium, knobs\ndef env():\n    return gymnasium.make('{LQR}', A=knobs.A, B=1)"
    )
    monkeypatch.syspath_prepend(here)
    knobs, maker = (importlib.import_module(name) for name in ("knobs", "maker"))
    try:
        for A in (0.5, 0.95):
            knobs.A = A
            first = compare(maker.env, "ars", seeds=1, steps=1, workers=workers, quiet=True).folder
            assert float(rows(first, "curves.csv")[0]["value"]) == pytest.approx(
                pgenvs.optimality_gap(maker.env(), 0).gap
            )
    finally:
        del sys.modules["knobs"], sys.modules["maker"]


def test_ctrl_c_of_train_saves_what_was_learnt(here, monkeypatch):
    update = ARS.update
    monkeypatch.setattr(
        ARS, "update", lambda self: update(self) if self.updates < 40 else signal.raise_signal(signal.SIGINT)
    )
    assert main(["train", "--steps", "1e9"]) == 130
    assert pgenvs.optimality_gap(LQR, pgenvs.agents.load("agent.npz")).gap < 0.1
