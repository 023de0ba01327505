"""Rendered aircraft on a plain sky, for the detector's pipeline and acceptance tests."""

import numpy as np

from stdnet_ros.sim.airframes import build_airplane, build_multirotor
from stdnet_ros.sim.sensor import Sensor
from stdnet_ros.sim.sprites import render_sprite, resample_sprite


def render_sky_scene(targets, size=(640, 480), build_airframe=build_airplane, seed=0):
    """Returns a gray image with an aircraft at each (x, y, width) of `targets`, and their boxes."""
    rng = np.random.default_rng(seed)
    sky = np.linspace(150, 200, size[1], dtype=np.float32)[:, None].repeat(size[0], 1)
    boxes = []
    for x, y, width in targets:
        sprite = render_sprite(build_airframe(rng), np.array([0.3, 0.5, 0.1]), max(128, int(width)))
        patch = resample_sprite(sprite, np.array([x, y]), width / sprite.size[0], sky.shape)
        patch.composite_onto(sky, -80)
        boxes.append(patch.box)
    return Sensor(noise=1.5).capture_frame(rng, sky), np.array(boxes)


def render_corner_scene(size):
    """Returns an image of `size` with an 8 px multirotor in two opposite corners, and the boxes."""
    return render_sky_scene([(7, 6, 8), (size[0] - 7, size[1] - 6, 8)], size, build_multirotor)
