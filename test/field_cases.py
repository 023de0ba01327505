"""Inputs that real cameras produce. Each case runs in bag replay and on the live nodes.

A case is a pair of functions. The first takes a `MessageFactory` and yields (topic, message) pairs,
in which a message to be rejected is an `InvalidMessage`. The second takes one `FrameOutput` for
each valid image, and asserts on them.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
import pytest

from stdnet_ros.core.boxes import get_centres
from stdnet_ros.io.ros_messages import read_detections

IMAGE_TOPIC = "/cam/image"
COMPRESSED_TOPIC = "/cam/image/compressed"
CAMERA_INFO_TOPIC = "/cam/camera_info"
TARGET_CENTRE = np.array([100.0, 60])
EDGE_POSITIONS = np.array([[6.0, 5], [251, 5], [6, 156], [251, 156], [128, 3]])
DISTORTION_MODELS = {
    "equidistant": (cv2.fisheye.projectPoints, np.array([0.05, -0.01, 0.002, 0])),
    "rational_polynomial": (cv2.projectPoints, np.array([-0.3, 0.1, 0.001, 0.002, 0, 0.05, 0, 0])),
}


class InvalidMessage(NamedTuple):
    message: Any
    cause: str
    """Text that the error message must contain."""


class FrameOutput(NamedTuple):
    """The `Detection2DArray` and the `TrackArray` of one image."""

    detections: Any
    tracks: Any

    @property
    def best_centre(self):
        detections = read_detections(self.detections)
        assert detections.scores[0] > 0.5
        return get_centres(detections.boxes[0])

    @property
    def confirmed_tracks(self):
        return [track for track in self.tracks.tracks if track.state]


def make_sky_image(width=256, height=160, seed=0):
    """Returns a gray image with a dark target at `TARGET_CENTRE`."""
    image = np.random.default_rng(seed).normal(180, 1, (height, width)).astype(np.uint8)
    image[58:62, 94:106] = 60
    return image


def make_edge_image(index):
    """Returns a 257x161 gray image with a dark 8x4 px target at `EDGE_POSITIONS[index]`."""
    x, y = EDGE_POSITIONS[index].astype(int)
    image = np.random.default_rng(index).normal(180, 1, (161, 257)).astype(np.uint8)
    image[y - 2 : y + 2, x - 4 : x + 4] = 60
    return image


def make_header(factory, stamp):
    return factory.create_header(round(stamp * 1e9), "nose")


def make_image_message(factory, stamp, encoding, pixels, padding=0, big_endian=False, **fields):
    """Returns an `Image` with `padding` extra bytes in each row, and with `fields` overridden."""
    dtype = pixels.dtype.newbyteorder(">" if big_endian else "<")
    rows = pixels.astype(dtype).reshape(len(pixels), -1).view(np.uint8)
    message = factory.create_image(
        make_header(factory, stamp), np.pad(rows, ((0, 0), (0, padding)))
    )
    message.width, message.encoding = pixels.shape[1], encoding
    message.is_bigendian = int(big_endian)
    for name, value in fields.items():
        setattr(message, name, value)
    return message


def make_camera_info(factory, width, height, focal_px):
    k = np.array([focal_px, 0, (width - 1) / 2, 0, focal_px, (height - 1) / 2, 0, 0, 1.0])
    return factory.create_message("sensor_msgs/msg/CameraInfo", width=width, height=height, k=k)


def generate_sky_messages(factory, stamps, **size):
    for index, stamp in enumerate(stamps):
        image = make_sky_image(seed=index, **size)
        yield IMAGE_TOPIC, make_image_message(factory, stamp, "mono8", image)


def generate_raw_encodings(factory):
    gray = make_sky_image()
    gray16, chroma = gray.astype(np.uint16) * 256, np.full_like(gray, 128)
    bgr = np.dstack([gray] * 3)
    encoded_images = [
        *((encoding, gray) for encoding in ("mono8", "8UC1", "bayer_rggb8", "bayer_grbg8")),
        *((encoding, bgr) for encoding in ("rgb8", "bgr8", "8UC3")),
        *((encoding, np.dstack([bgr, chroma])) for encoding in ("rgba8", "bgra8")),
        *((encoding, np.dstack([chroma, gray])) for encoding in ("yuv422", "uyvy")),
        *((encoding, np.dstack([gray, chroma])) for encoding in ("yuv422_yuy2", "yuyv")),
        ("mono8", gray[:159, :255]),
    ]
    planes = np.vstack([gray, chroma[:80]])
    # The stamps are 2 s apart, so that every image starts a new sequence.
    messages = [
        *(
            make_image_message(factory, 2 * index + 2, encoding, pixels, padding=5 * (index % 2))
            for index, (encoding, pixels) in enumerate(encoded_images)
        ),
        make_image_message(factory, 40, "nv12", planes, height=160),
        make_image_message(factory, 42, "nv21", planes, padding=32, height=160),
        InvalidMessage(make_image_message(factory, 45, "bgr8", gray), "step of 256"),
        InvalidMessage(make_image_message(factory, 46, "mono8", gray, height=9000), "8192 px"),
        InvalidMessage(
            make_image_message(factory, 47, "purple8", gray), "'purple8' is not supported"
        ),
        make_image_message(factory, 50, "bayer_bggr16", gray16),
        make_image_message(factory, 52, "bayer_bggr16", gray16, padding=3, big_endian=True),
    ]
    return [(IMAGE_TOPIC, message) for message in messages]


def check_target_centres(outputs):
    assert max(np.abs(output.best_centre - TARGET_CENTRE).max() for output in outputs) < 1


def check_raw_encodings(outputs):
    centres = np.array([output.best_centre for output in outputs])
    assert np.abs(centres[:-2] - centres[0]).max() < 0.5
    assert centres[-2] == pytest.approx(centres[-1], abs=0.05)
    check_target_centres(outputs)


def generate_mislabelled_compressed_images(factory):
    """The payload identifies the codec, whatever the `format` field says."""

    def make_message(stamp, format_name, data):
        return factory.create_message(
            "sensor_msgs/msg/CompressedImage",
            header=make_header(factory, stamp),
            format=format_name,
            data=factory.create_sequence(data.ravel()),
        )

    bgr = np.dstack([make_sky_image()] * 3)
    jpeg, png = (cv2.imencode(suffix, bgr)[1] for suffix in (".jpg", ".png"))
    truncated = make_message(1, "jpeg", jpeg[:100])
    yield COMPRESSED_TOPIC, InvalidMessage(truncated, "not a readable image")
    format_names = ["jpeg", "png", "bgr8; jpeg compressed bgr8", "jpeg", "h264"]
    for index, format_name in enumerate(format_names):
        yield COMPRESSED_TOPIC, make_message(2 * index + 2, format_name, png if index % 2 else jpeg)


def generate_thermal_counts(factory):
    """16-bit counts with a hot pixel; the sun enters the view in the fifth frame."""
    for index in range(8):
        counts = np.random.default_rng(index).normal(7800, 3, (160, 256)).astype(np.uint16)
        counts[58:62, 97:103], counts[20, 20] = 7900, 65535
        if index > 3:
            cv2.circle(counts, (220, 120), 9, 60_000, cv2.FILLED)
        encoding = ["mono16", "16UC1"][index % 2]
        yield IMAGE_TOPIC, make_image_message(factory, 1 + index / 10, encoding, counts)


def check_thermal_counts(outputs):
    for output in outputs:
        detections = read_detections(output.detections)
        on_target = np.abs(get_centres(detections.boxes) - TARGET_CENTRE).max(1) < 1.5
        assert detections.scores[on_target].max() > 0.5


def generate_resolution_change(factory):
    """The image size changes, then the calibration follows, and then it becomes invalid."""
    stamps = iter(np.arange(1, 99, 0.1).reshape(-1, 4))
    yield CAMERA_INFO_TOPIC, make_camera_info(factory, 256, 160, 200)
    yield from generate_sky_messages(factory, next(stamps))
    yield from generate_sky_messages(factory, next(stamps), width=321, height=203)
    for focal_px in 250, 0:
        yield CAMERA_INFO_TOPIC, make_camera_info(factory, 321, 203, focal_px)
        yield from generate_sky_messages(factory, next(stamps), width=321, height=203)


def check_resolution_change(outputs):
    tracks = [outputs[index].confirmed_tracks[0] for index in (3, 7, 11, 15)]
    assert [bool(track.bearing_valid) for track in tracks] == [True, False, True, False]
    x = get_centres(np.array(tracks[2].box))[0]
    assert tracks[2].azimuth == pytest.approx(math.atan2(160.5 - x, 250), abs=math.radians(0.05))


def generate_zero_stamps(factory):
    return generate_sky_messages(factory, [0] * 9)


def check_zero_stamps(outputs):
    (track,) = outputs[-1].confirmed_tracks
    assert track.age == pytest.approx(8 / 30)


def generate_late_frame_and_bag_loop(factory):
    stamps = [5.0, 5.1, 5.2, 5.3, 5.4, 5.25, 5.5, 5.6, 5.7, 5.0, 5.1, 5.2, 5.3]
    return generate_sky_messages(factory, stamps)


def check_late_frame_and_bag_loop(outputs):
    track_ids = [[track.id for track in output.confirmed_tracks] for output in outputs]
    assert track_ids[4:10] == [[1]] * 5 + [[]]
    assert len(outputs[8].confirmed_tracks[0].tubelet) == 8
    assert track_ids[-1] == [2]


def generate_edge_targets(factory):
    for index in range(len(EDGE_POSITIONS)):
        image = make_edge_image(index)
        yield IMAGE_TOPIC, make_image_message(factory, 2 * index + 2, "mono8", image)


def check_edge_targets(outputs):
    """Checks the mapping to source pixels, which a padding error would shift by a 4 px cell.

    The bound is half a cell. The fixed network's own error is up to 1.54 px here, because its box
    extends to the frame's edge; test/acceptance holds the shipped weights to 1.5 px.
    """
    for output, position in zip(outputs, EDGE_POSITIONS, strict=True):
        centres = get_centres(read_detections(output.detections).boxes)
        assert centres == pytest.approx(position[None], abs=2)


def generate_wide_lens_with_binning_and_roi(factory):
    for index, (model, (_, coefficients)) in enumerate(DISTORTION_MODELS.items()):
        info = make_camera_info(factory, 1024, 768, 400)
        info.distortion_model, info.d = model, factory.create_sequence(coefficients)
        info.binning_x = info.binning_y = 2
        info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height = 40, 60, 512, 320
        yield CAMERA_INFO_TOPIC, info
        yield from generate_sky_messages(factory, 1 + 0.4 * index + np.arange(4) / 10)


def check_wide_lens_with_binning_and_roi(outputs):
    """OpenCV projects the bearing to the box's centre within 0.1 px, or 0.03 degrees."""
    intrinsics = np.array([[400, 0, 511.5], [0, 400, 383.5], [0, 0, 1]])
    models = DISTORTION_MODELS.values()
    for output, (project, coefficients) in zip(outputs[3::4], models, strict=True):
        (track,) = output.confirmed_tracks
        ray = np.array([[[track.bearing.x, track.bearing.y, track.bearing.z]]])
        pixel = project(ray, np.zeros(3), np.zeros(3), intrinsics, coefficients)[0].ravel()
        centre = get_centres(np.array(track.box))
        assert (pixel + 0.5 - (40, 60)) / 2 == pytest.approx(centre, abs=0.1)


CASES = {
    "raw_encodings": (generate_raw_encodings, check_raw_encodings),
    "compressed_images": (generate_mislabelled_compressed_images, check_target_centres),
    "thermal_counts": (generate_thermal_counts, check_thermal_counts),
    "resolution_change": (generate_resolution_change, check_resolution_change),
    "zero_stamps": (generate_zero_stamps, check_zero_stamps),
    "late_frame_and_bag_loop": (generate_late_frame_and_bag_loop, check_late_frame_and_bag_loop),
    "edge_targets": (generate_edge_targets, check_edge_targets),
    "wide_lens": (generate_wide_lens_with_binning_and_roi, check_wide_lens_with_binning_and_roi),
}
