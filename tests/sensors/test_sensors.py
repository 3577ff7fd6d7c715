import gymnasium as gym
import numpy as np
import pytest
from helpers import LQR

import pgenvs
from pgenvs.kernels.projection import project
from pgenvs.wrappers import ImageObservation, LidarObservation

PENDULUM = "pgenvs/Pendulum-v0"
WEATHER = {"lighting": 0.8, "fog": 0.5, "rain": 0.5, "shake": 1.0, "pixel_noise": 0.05, "distractors": 3}


def first(env, x0, seed=0):
    return env.reset(seed=seed, options={"x0": x0})[0]


def test_motion_of_a_tenth_of_a_pixel_shows():
    env = ImageObservation(gym.make(PENDULUM), grey=True)
    images = [first(env, [angle, 0])[:20, :, 0].astype(float) for angle in 0.005 * np.arange(6)]
    centres = [np.sum((image - image[0, 0]) * np.arange(64)) / np.sum(image - image[0, 0]) for image in images]
    np.testing.assert_allclose(np.diff(centres), -0.1, atol=0.02)


def test_frames_stack_newest_first():
    stacked, single = (ImageObservation(gym.make(PENDULUM), size=40, frames=frames) for frames in (3, 1))
    found, frames = stacked.reset(seed=0)[0], [single.reset(seed=0)[0]] * 3
    for _ in range(4):
        np.testing.assert_array_equal(found, np.concatenate(frames[:3], axis=2))
        found[:] = 0  # What the caller does with an observation is its own business.
        found, frames = stacked.step([1.0])[0], [single.step([1.0])[0], *frames]


@pytest.mark.parametrize("factor", WEATHER)
def test_weather_is_seeded_varies_and_leaves_the_plant_alone(factor):
    plain, env = (gym.make(PENDULUM), ImageObservation(gym.make(PENDULUM, noise=0), **{factor: WEATHER[factor]}))
    image = first(env, [0, 0])
    assert np.any(image != env.step([0.0])[0])
    assert np.any(image != first(env, [0, 0], seed=1))
    np.testing.assert_array_equal(image, first(env, [0, 0]))
    env = ImageObservation(gym.make(PENDULUM), **{factor: WEATHER[factor]})
    env.reset(seed=0), plain.reset(seed=0)
    np.testing.assert_array_equal(*([each.step([0.0])[4]["state"] for _ in range(5)] for each in (env, plain)))


def test_a_policy_that_sees_only_pixels_has_a_gap():
    env = gym.make("pgenvs/LQRPixels-v0", fog=0.5)
    found = pgenvs.optimality_gap(env, lambda images: np.zeros((len(images), 2)), episodes=256)
    assert abs(found.gap - (21.769937 / 5.418753 - 1)) < 4.5 * found.stderr


def test_lidar_agrees_with_marching_along_each_beam():
    env, angle = LidarObservation(gym.make(PENDULUM), beams=90, noise=0, dropout=0), 0.7
    ranges, beams = first(env, [angle, 0]), np.radians(np.arange(90) + 0.5 - 90)
    steps = np.linspace(0, 3, 30_001)
    points, tip = -1 + 1j + np.outer(np.exp(1j * beams), steps), 0.8j * np.exp(1j * angle)
    inside = np.abs(points - np.clip((points / tip).real, 0, 1) * tip) <= 0.08
    assert inside.any(axis=1).sum() > 5
    np.testing.assert_allclose(ranges, np.where(inside.any(axis=1), steps[inside.argmax(axis=1)], 3), atol=2e-4)


def test_lidar_noise_and_dropouts():
    envs = LidarObservation(gym.make_vec(PENDULUM, 4000), noise=0.02, dropout=0.25)
    ranges = first(envs, [0, 0])[:, 32]
    assert np.mean(ranges == 3) == pytest.approx(0.25, abs=0.03)
    assert ranges[ranges < 3].std() == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize(
    "options", [{"size": 0}, {"size": 4}, {"size": 10**5}, {"size": 64.5}, {"frames": 0}, {"fog": 2}, {"fgo": 1}]
)
def test_impossible_cameras_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ImageObservation(gym.make(LQR), **options)


@pytest.mark.parametrize(
    ("shape", "share"), [((16, 16, 3), 0.03), ((16, 16, 3), 1), ((5, 5, 1), 0.03), ((8, 9, 4), 0.03)]
)
def test_images_are_projected_the_same_however_much_is_background(shape, share):
    rng = np.random.default_rng(0)
    images = np.where(rng.random((7, *shape)) < share, rng.integers(256, size=(7, *shape)), 200).astype(np.uint8)
    basis = rng.standard_normal((shape[0] * shape[1], 5))
    expected = np.einsum("npc,pf->ncf", images.reshape(7, -1, shape[2]), basis)
    np.testing.assert_allclose(project(images, basis), expected, atol=1e-2)
