"""The camera model, compared with OpenCV's projections."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stdnet_ros import Camera, StdnetError

K = np.array([[700.0, 0, 645], [0, 710, 355], [0, 0, 1]])
LENSES = {
    "": [],
    "plumb_bob": [-0.3, 0.12, 1e-3, -2e-3, -0.02],
    "rational_polynomial": [0.9, 0.2, 1e-3, 1e-3, 0.01, 1.3, 0.45, 0.05],
    "equidistant": [-0.04, 0.01, -0.003, 0.0005],
}


def make_camera_info(model="", binning=0, roi=(0, 0, 0, 0), **changes):
    window = SimpleNamespace(
        **dict(zip(["x_offset", "y_offset", "width", "height"], roi, strict=True))
    )
    fields = {"width": 1280, "height": 720, "k": K.ravel(), "p": np.zeros(12), "roi": window}
    fields |= {"distortion_model": model, "d": LENSES.get(model), "binning_x": binning}
    return SimpleNamespace(**fields | {"binning_y": binning} | changes)


@given(
    st.integers(0, 2**31), st.sampled_from(list(LENSES)), st.sampled_from([0, 1, 2]), st.booleans()
)
def test_projection_matches_opencv(seed, model, binning, cropped):
    rays = np.random.default_rng(seed).uniform((-1, -0.55, 1), (1, 0.55, 1), (20, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    terms = np.array(LENSES[model] or [0.0] * 5)
    sensor = project(rays[:, None], np.zeros(3), np.zeros(3), K, terms)[0][:, 0] + 0.5
    roi = (100, 40, 800, 600) if cropped else (0, 0, 0, 0)
    pixels = (sensor - roi[:2]) / (binning or 1)
    camera = Camera.from_info(make_camera_info(model, binning, roi))
    assert camera.width == (800 if cropped else 1280) // (binning or 1)
    assert camera.unproject_pixels(pixels) == pytest.approx(rays, abs=np.radians(0.02))
    assert camera.project_rays(rays) == pytest.approx(pixels, abs=0.01)


def test_fisheye_field_of_view_can_exceed_180_degrees():
    camera = Camera.from_info(
        make_camera_info("equidistant", k=[360.0, 0, 639.5, 0, 360, 359.5, 0, 0, 1], d=[])
    )
    assert camera.field_of_view == pytest.approx((1280 / 360, 2), abs=1e-4)
    assert camera.unproject_pixels(np.array([[1280.0, 360]]))[0, 2] < 0


def test_a_rectified_image_uses_p_or_else_k_and_no_distortion():
    p = [500.0, 0, 639.5, 0, 0, 500, 359.5, 0, 0, 0, 1, 0]
    for calibration, pixel in (
        (make_camera_info("plumb_bob", p=p), [1140, 360]),
        (make_camera_info("plumb_bob"), [1345.5, 355.5]),
    ):
        ray = Camera.from_info(calibration, rectified=True).unproject_pixels(
            np.array([pixel], float)
        )[0]
        assert ray == pytest.approx([0.5**0.5, 0, 0.5**0.5])


def test_zero_k_is_uncalibrated_and_invalid_calibrations_are_rejected():
    assert Camera.from_info(make_camera_info(k=np.zeros(9))) is None
    for calibration, cause in [
        (make_camera_info("double_sphere", d=[0.5]), "double_sphere"),
        (make_camera_info("plumb_bob", d=[np.nan]), "not finite"),
        (make_camera_info(k=-K.ravel()), "positive"),
    ]:
        with pytest.raises(StdnetError, match=cause):
            Camera.from_info(calibration)
