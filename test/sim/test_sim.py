import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stdnet_ros.sim import airframes
from stdnet_ros.sim.clutter import generate_foliage
from stdnet_ros.sim.cutouts import extract_cutout
from stdnet_ros.sim.flight import Flight, FlightSettings
from stdnet_ros.sim.overflight import Overflight
from stdnet_ros.sim.sprites import (
    Sprite,
    get_mask_box,
    render_sprite,
    resample_sprite,
    sample_view_angles,
)

RECTANGLE_SPRITE = Sprite(
    np.pad(np.ones((40, 80, 2), np.float32), ((2, 2), (2, 2), (0, 0))), np.array([2.0, 2, 82, 42])
)


@given(st.floats(30, 34), st.floats(30, 34), st.floats(3, 50))
def test_sprite_centroid_is_within_a_tenth_of_a_pixel_of_its_label(x, y, width):
    frame = np.zeros((64, 64), np.float32)
    patch = resample_sprite(RECTANGLE_SPRITE, np.array([x, y]), width / 80, frame.shape)
    frame[patch.window] = patch.layers[..., 0]
    moments = cv2.moments(frame)
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    assert centroid == pytest.approx([x, y], abs=0.1)
    assert moments["m00"] == pytest.approx(width * width / 2, rel=0.08)
    assert patch.box == pytest.approx([x - width / 2, y - width / 4, x + width / 2, y + width / 4])


@given(st.integers(0, 2**31))
def test_label_is_the_extent_of_the_airframe(seed):
    rng = np.random.default_rng(seed)
    sprite = render_sprite(airframes.sample_airframe(rng), sample_view_angles(rng))
    patch = resample_sprite(sprite, np.array([150.0, 150.0]), 1.0, (300, 300))
    opacity = np.zeros((300, 300), np.float32)
    opacity[patch.window] = patch.layers[..., 0]
    inner, outer = get_mask_box(opacity > 0.51), get_mask_box(opacity > 0.1)
    assert (outer[:2] <= patch.box[:2] + 1).all() and (outer[2:] >= patch.box[2:] - 1).all()
    assert (inner[:2] >= patch.box[:2] - 1).all() and (inner[2:] <= patch.box[2:] + 1).all()


@pytest.mark.parametrize(
    ("build_airframe", "class_name"),
    [
        (airframes.build_airplane, "airplane"),
        (airframes.build_flying_wing, "airplane"),
        (airframes.build_helicopter, "helicopter"),
        (airframes.build_multirotor, "drone"),
        (airframes.build_bird, "bird"),
        (airframes.build_balloon, None),
        (airframes.build_kite, None),
    ],
)
def test_sprite_has_the_class_of_its_airframe(build_airframe, class_name):
    rng = np.random.default_rng(0)
    assert render_sprite(build_airframe(rng), sample_view_angles(rng)).class_name == class_name


def test_flight_is_deterministic_and_labels_contain_the_aircraft(flight, simulated_frames):
    frame = simulated_frames[9]
    assert np.array_equal(Flight(flight.settings).render_frame(9).image, frame.image)
    background = Flight(flight.settings, aircraft=[]).render_frame(9).image
    changed = np.abs(frame.image.astype(int) - background).max(2) > 12
    for x1, y1, x2, y2 in (frame.boxes + np.array([-2, -2, 3, 3])).astype(int):
        assert changed[y1:y2, x1:x2].any()
        changed[y1:y2, x1:x2] = False
    assert not changed.any()


def test_photo_replaces_the_procedural_land():
    photo = np.full((50, 80, 3), (0, 0, 200), np.uint8)
    flight = Flight(FlightSettings(width=320, height=180, horizon=0, aircraft=0), [photo])
    median_colour = np.median(flight.render_frame(0).image, axis=(0, 1))
    assert median_colour == pytest.approx([0, 0, 200], abs=3)


def test_cutout_has_a_tight_box_and_needs_a_smooth_background():
    rng = np.random.default_rng(0)
    sky = rng.normal(150, 1, (80, 80)) + np.arange(80) / 3
    sky[38:42, 35:45] = 60
    loose_label = np.array([22.0, 25, 58, 55])
    assert extract_cutout(sky.astype(np.uint8), loose_label).box.tolist() == [35, 38, 45, 42]
    noisy_sky = (sky + rng.normal(0, 25, sky.shape)).clip(0, 255)
    assert extract_cutout(noisy_sky.astype(np.uint8), loose_label) is None


def test_overflight_has_parallax_that_a_homography_does_not_fit():
    photo = cv2.cvtColor(generate_foliage(np.random.default_rng(0), (700, 900)), cv2.COLOR_GRAY2BGR)
    settings = FlightSettings(width=480, height=360, rate=10, aircraft=0)
    flight = Overflight(settings, [photo.clip(0, 255).astype(np.uint8)])
    first, second = flight.render_frame(0).image, flight.render_frame(3).image
    start = cv2.goodFeaturesToTrack(first[60:-60, 60:-60], 200, 0.01, 10) + 60
    end = cv2.calcOpticalFlowPyrLK(first, second, start, None, maxLevel=4)[0]
    fitted = cv2.perspectiveTransform(start, cv2.findHomography(start, end, cv2.LMEDS)[0])
    assert np.median(np.linalg.norm(end - start, axis=2)) > 5
    assert 0.2 < np.percentile(np.linalg.norm(end - fitted, axis=2), 75) < 3
