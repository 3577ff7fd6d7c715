import json

import control
import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.signal
import scipy.sparse

from pgenvs import LinearPlant, Oracle, load_plant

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
    same(load_plant(make(*parts, dt=0.5), dt=0.5), LinearPlant(*parts[:2], C=parts[2]))
    same(load_plant(make(*parts), dt=0.5), LinearPlant(*parts[:2], C=parts[2], dt=0.5))
    for system, dt, message in [
        (make(*parts), None, "continuous"),
        (make(*parts, dt=1), 2, "already discrete-time, sampled every 1"),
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


def best_gain(*arguments, **options):
    return Oracle(load_plant(*arguments, sensors=False, **options)).optimum().K.ravel()


def test_a_mass_matrix_is_used(here):
    scipy.io.savemat("p.mat", {"A": [[-2, 1], [1, -2]], "B": [[1], [0]], "E": [[0.04, 0.01], [0.01, 0.04]]})
    np.testing.assert_allclose(best_gain("p.mat", dt=0.01), [0.2426, 0.1456], atol=1e-4)
    with pytest.raises(ValueError, match="E is singular"):
        load_plant("p.mat", dt=0.01, E=[[1, 1], [1, 1]])


def test_s_is_the_cross_weight_unless_there_is_noise_to_correlate(here):
    plant = {"A": MATRICES["A"], "B": MATRICES["B"], "S": [[0.5], [0.3]]}
    np.savez("p.npz", **plant)
    np.testing.assert_allclose(best_gain("p.npz"), [0.4541, 1.2067], atol=1e-4)
    noise = {"C": [1, 0], "V": 1, "W": 1}
    np.savez("p.npz", **plant, **noise)
    same(load_plant("p.npz"), LinearPlant(**plant, **noise))
    np.savez("p.npz", **plant, N=[0.1, 0.1])
    with pytest.raises(ValueError, match="both N and S"):
        load_plant("p.npz")


@pytest.mark.parametrize("names", ["KSe", "KSE", "KPE", ("Kopt", "S", "poles")])
@pytest.mark.parametrize("B", [MATRICES["B"], np.eye(2)])
@pytest.mark.filterwarnings("ignore:.*also holds")
def test_a_workspace_saved_after_lqr(here, names, B):
    plant = MATRICES | {"B": B, "R": 4 * np.eye(np.shape(B)[1])}
    K, S, poles = control.lqr(*plant.values())
    scipy.io.savemat("p.mat", plant | dict(zip(names, (K, S, poles[:, None]), strict=True)))
    same(load_plant("p.mat", dt=0.1), LinearPlant(**plant, dt=0.1))


def test_a_matrix_that_is_no_part_of_the_plant_is_named(here):
    np.savez("p.npz", **MATRICES, Qf=np.eye(2))
    with pytest.warns(UserWarning, match="also holds Qf"):
        load_plant("p.npz")


@pytest.mark.parametrize("name", ["Ts", "dt"])
def test_a_loose_period_is_ambiguous_until_time_says_which(here, name):
    scipy.io.savemat("p.mat", MATRICES | {name: 0.1})
    for dt in (None, 0.1):
        with pytest.raises(ValueError, match='time="discrete"'):
            load_plant("p.mat", dt=dt)
    same(load_plant("p.mat", dt=0.1, time="discrete"), LinearPlant(**MATRICES))
    same(load_plant("p.mat", time="continuous"), LinearPlant(**MATRICES, dt=0.1))


def test_a_struct_says_by_its_ts_whether_it_is_discrete(here):
    fields = {"a": MATRICES["A"], "b": MATRICES["B"], "c": np.eye(2), "d": np.zeros((2, 1)), "e": [], "Name": "mine"}
    for Ts, dt, sampled in [(0.1, 0.1, None), (0.1, None, None), (-1, None, None), (0, 0.2, 0.2)]:
        scipy.io.savemat("p.mat", {"sys": fields | {"Ts": Ts}, "Q": MATRICES["Q"], "R": 4})
        same(load_plant("p.mat", dt=dt), LinearPlant(**MATRICES, dt=sampled))
    with pytest.raises(ValueError, match="continuous-time"):
        load_plant("p.mat")
    scipy.io.savemat("p.mat", {"one": fields, "two": fields})
    with pytest.raises(ValueError, match="each of one, two"):
        load_plant("p.mat")


def test_labels_diagonals_and_a_noise_input(here):
    labels = {"name": "cart", "states": ["position", "speed"], "input_names": ["force"], "units": {"force": "N"}}
    (here / "p.json").write_text(json.dumps(MATRICES | labels | {"Q": [10, 1], "G": [0.5, 1], "W": 4}))
    same(load_plant("p.json"), LinearPlant(**MATRICES | {"Q": np.diag([10, 1])}, W=[[1, 2], [2, 4]]))


@pytest.mark.parametrize("source", [control.tf([2], [1, 3, 1]), scipy.signal.lti([2], [1, 3, 1]), "p.mat"])
def test_a_transfer_function_costs_its_output(here, source):
    scipy.io.savemat("p.mat", {"num": [0, 0, 2], "den": [1, 3, 1]})
    own = LinearPlant([[0, 1], [-1, -3]], [0, 2], np.diag([1, 0]), dt=0.1)
    found, expected = (Oracle(p.with_full_state()) for p in (load_plant(source, dt=0.1), own))
    np.testing.assert_allclose(found.optimal_poles, expected.optimal_poles)


def test_a_matlab_object_is_named_with_the_way_out(here):
    system = scipy.io.matlab.MatlabObject(np.array([[(1.0,)]], [("a", object)]), "ss")
    scipy.io.savemat("p.mat", {"sys": system})
    with pytest.raises(ValueError, match=r"MATLAB ss object.*ssdata"):
        load_plant("p.mat")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (MATRICES | {"time": "discrete", "dt": 0.1}, {"dt": 0.1}, MATRICES),
        (MATRICES | {"time": "continuous", "Ts": 0.1}, {}, MATRICES | {"dt": 0.1}),
        (
            {"sys": {"A": MATRICES["A"], "B": [0, 1]}, "cost": {"Q": MATRICES["Q"], "R": 4}, "a": 2, "b": 1},
            {},
            MATRICES,
        ),
        (MATRICES | {"sys": {"A": MATRICES["A"], "B": MATRICES["B"], "Ts": 0.1}}, {"dt": 0.1}, MATRICES),
        ({"a": -2, "b": 1, "e": 0.5, "version": 1, "states": [{"name": "x"}]}, {}, {"A": -4, "B": 2}),
        ({"A": 0.5, "B": 1, "G": 2, "V": 1, "S": 0.25}, {}, {"A": 0.5, "B": 1, "W": 4, "V": 1, "S": 0.5}),
        ({"num": [[1, 0], [0, 1]], "den": [1, 0, 0]}, {}, {"A": [[0, 0], [1, 0]], "B": [1, 0]}),
    ],
)
def test_every_part_of_a_file_counts(here, content, options, expected):
    (here / "p.json").write_text(json.dumps(content))
    same(load_plant("p.json", **options), LinearPlant(**expected))


def test_only_the_poles_of_a_gain_are_dropped_as_e(here):
    np.savez("p.npz", **MATRICES, E=[0.04, 0.01])
    with pytest.raises(ValueError, match="mass matrix"):
        load_plant("p.npz")
    np.testing.assert_array_equal(load_plant("boeing-747", G=np.ones(4)).W, np.ones((4, 4)))
