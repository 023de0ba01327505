"""`decode_raw`, compared with cv_bridge. Without ROS, `make test-oldest` runs these."""

from types import SimpleNamespace

import numpy as np
import pytest

from stdnet_ros.core.encodings import ENCODINGS, decode_raw
from stdnet_ros.core.image import to_bgr

cv_bridge = pytest.importorskip("cv_bridge", reason="cv_bridge comes with ROS, or needs OpenCV 4")


def make_image_message(encoding, pixels):
    height, width = pixels.shape[:2]
    data, step = pixels.tobytes(), pixels.nbytes // height
    return SimpleNamespace(
        encoding=encoding, width=width, height=height, step=step, data=data, is_bigendian=0
    )


@pytest.mark.parametrize("encoding", [name for name in ENCODINGS if name.endswith(("8", "422"))])
def test_8_bit_encodings_match_cv_bridge(encoding):
    pixels = np.random.default_rng(0).integers(
        256, size=(12, 16, ENCODINGS[encoding].channels), dtype=np.uint8
    )
    message = make_image_message(encoding, pixels)
    actual = to_bgr(decode_raw(message, colour=True).squeeze())[..., :3]
    bridge = cv_bridge.CvBridge()
    try:
        expected = bridge.imgmsg_to_cv2(message, "bgr8")
    except KeyError:  # the port on PyPI lacks two encodings
        if encoding != "bayer_grbg8":
            pytest.skip(f"this cv_bridge has no {encoding}")
        transposed = make_image_message(
            "bayer_gbrg8", pixels.swapaxes(0, 1)
        )  # the same mosaic, transposed
        expected = bridge.imgmsg_to_cv2(transposed, "bgr8").swapaxes(0, 1)
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize(("encoding", "dtype"), [("32FC1", np.float32), ("16SC1", np.int16)])
def test_signed_and_float_values_are_ordered_as_in_cv_bridge(encoding, dtype):
    pixels = np.random.default_rng(0).permutation(192).reshape(12, 16) - 90
    message = make_image_message(encoding, pixels.astype(dtype))
    expected = cv_bridge.CvBridge().imgmsg_to_cv2(message, "passthrough")
    assert np.array_equal(decode_raw(message).ravel().argsort(), expected.ravel().argsort())
