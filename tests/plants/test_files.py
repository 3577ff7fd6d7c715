import json

import control
import numpy as np
import pytest
import scipy.io
import scipy.signal
import scipy.sparse

from pgenvs import LinearPlant, load_plant

MATRICES = {"A": [[1, 1], [0, 1]], "B": [[0], [1]], "Q": [[2, 1], [1, 3]], "R": 4}


def same(plant, other):
    assert plant.arguments().keys() == other.arguments().keys()
    for name, value in plant.arguments().items():
        np.testing.assert_allclose(value, getattr(other, name), atol=1e-14, err_msg=name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(here, encoding):
    (here / "p.JSON").write_bytes(json.dumps(MATRICES, indent=1).replace("\n", "\r\n").encode(encoding))
    same(load_plant("p.JSON"), LinearPlant(**MATRICES))


@pytest.mark.parametrize(
    "convert", [np.float64, np.float32, np.uint8, lambda M: scipy.sparse.csc_matrix(np.atleast_2d(M))]
)
def test_mat_as_matlab_saves_it(here, convert):
    scipy.io.savemat("p.mat", {name: convert(M) for name, M in MATRICES.items()} | {"note": "mine", "t": [1, 2]})
    same(load_plant(here / "p.mat"), LinearPlant(**MATRICES))


def test_a_single_precision_rank_one_weight_is_accepted(here):
    c = np.array([0.1, 0.7], np.float32)
    scipy.io.savemat("p.mat", MATRICES | {"Q": np.outer(c, c)})
    np.testing.assert_allclose(load_plant("p.mat").Q, np.outer(c, c))


def test_a_file_is_continuous_only_if_dt_says_so(here):
    np.savez("p.npz", **MATRICES)
    same(load_plant("p.npz"), LinearPlant(**MATRICES))
    same(load_plant("p.npz", dt=0.1, R=2), LinearPlant(**MATRICES | {"R": 2}, dt=0.1))


def test_compleib_layout(here):
    rng = np.random.default_rng(0)
    shapes = {
        "A": (3, 3),
        "B1": (3, 4),
        "B2": (3, 1),
        "C": (2, 3),
        "C1": (2, 3),
        "D11": (2, 4),
        "D12": (2, 1),
        "D21": (2, 4),
    }
    m = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    scipy.io.savemat("p.mat", m)
    with pytest.raises(ValueError, match="continuous-time"):
        load_plant("p.mat")
    cost = m["C1"].T @ m["C1"], m["D12"].T @ m["D12"]
    noise = {"W": m["B1"] @ m["B1"].T, "V": m["D21"] @ m["D21"].T, "S": m["B1"] @ m["D21"].T}
    same(
        load_plant("p.mat", dt=0.1),
        LinearPlant(m["A"], m["B2"], *cost, N=m["C1"].T @ m["D12"], C=m["C"], dt=0.1, **noise),
    )


@pytest.mark.parametrize("make", [control.ss, scipy.signal.StateSpace])
def test_state_space_objects_keep_their_time_base(make):
    parts = MATRICES["A"], MATRICES["B"], [[1, 0]], [[0]]
    same(load_plant(make(*parts, dt=0.5)), LinearPlant(*parts[:2], C=parts[2]))
    same(load_plant(make(*parts), dt=0.5), LinearPlant(*parts[:2], C=parts[2], dt=0.5))
    for system, dt, message in [
        (make(*parts), None, "continuous"),
        (make(*parts, dt=1), 1, "already"),
        (make(*parts[:3], [[1]], dt=1), None, "D must"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_plant(system, dt=dt)


def test_an_unspecified_time_base_is_not_guessed():
    with pytest.raises(ValueError, match="no time base"):
        load_plant(control.ss(1, 1, 1, 0, None), dt=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"A": 1, "G": 1}', "lacks B. It holds: A, G"),
        ('{"A": 1, "B": 1, "sigma0": 2}', "Did you mean 'Sigma0'"),
        ('{"A": 1, "B": 1, "A": 2}', "A twice"),
        ('{"A": 1, "B": 1, "dt": 0.1}', "holds dt"),
        ('{"A": "1", "B": 1}', "real numbers"),
        ("[1]", "one object"),
    ],
)
def test_mistakes_in_a_file_are_named(here, text, message):
    (here / "p.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_plant("p.json")


@pytest.mark.parametrize("name", ["p.mat", "p.npz", "p.json"])
def test_truncated_and_foreign_files(here, name):
    scipy.io.savemat("p.mat", MATRICES)
    np.savez("p.npz", **MATRICES)
    (here / "p.json").write_text(json.dumps(MATRICES))
    whole = (here / name).read_bytes()
    for content in (b"", whole[:-9], b"\x89PNG" + bytes(range(256))):
        (here / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"Cannot read {name}"):
            load_plant(name)


def test_pickled_arrays_are_not_read(here):
    np.savez("p.npz", A=np.array([{}], object), B=1)
    with pytest.raises(ValueError, match="Cannot read"):
        load_plant("p.npz")
