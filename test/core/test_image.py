from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stdnet_ros import StdnetError
from stdnet_ros.core import boxes
from stdnet_ros.core.encodings import decode_compressed, decode_raw
from stdnet_ros.core.image import LumaConverter, check_image, downsample_by_two, parse_size

SEEDS = st.integers(0, 2**31)


def make_image_message(encoding, pixels, padding=0, big_endian=False):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<")).reshape(
        len(pixels), -1
    )
    rows = np.pad(rows.view(np.uint8), ((0, 0), (0, padding)))
    height, width = pixels.shape[:2]
    return SimpleNamespace(
        encoding=encoding,
        width=width,
        height=height,
        step=rows.shape[1],
        is_bigendian=big_endian,
        data=rows.tobytes(),
    )


@given(SEEDS)
def test_iou_equals_counting_pixels(seed):
    rng = np.random.default_rng(seed)
    corner = rng.integers(0, 12, (2, 2))
    pair = np.hstack([corner, corner + rng.integers(1, 12, (2, 2))])
    masks = np.zeros((2, 24, 24), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, pair, strict=True):
        mask[y1:y2, x1:x2] = True
    assert boxes.compute_iou(pair[:1], pair[1:])[0, 0] == pytest.approx(
        masks.all(0).sum() / masks.any(0).sum()
    )


@given(st.floats(1.2, 2), st.floats(-5, 5))
def test_opencv_warp_agrees_with_transform_points(scale, shift):
    spot = np.zeros((40, 40), np.float32)
    spot[18:22, 10:14] = 1
    homography = boxes.make_scaling(scale, shift, -shift)
    moments = cv2.moments(
        cv2.warpPerspective(spot, boxes.to_opencv_homography(homography), (90, 90))
    )
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    assert centroid == pytest.approx(
        boxes.transform_points(homography, np.array([12.0, 20.0])), abs=0.1
    )


def test_downsampling_an_odd_size_keeps_the_scale_exact():
    image = np.zeros((9, 11), np.uint8)
    image[6:8, 8:10] = 200
    assert np.argwhere(downsample_by_two(image)).tolist() == [[3, 4]]


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("big_endian", [False, True])
def test_encodings_decode_to_the_same_image(padding, big_endian):
    bgr = np.random.default_rng(0).integers(0, 256, (7, 10, 3), np.uint8)
    gray, chroma = bgr[..., :1], np.full((7, 10, 1), 128, np.uint8)
    for encoding, pixels, expected in [
        ("bgr8", bgr, bgr),
        ("rgb8", bgr[..., ::-1], bgr),
        ("rgba8", np.dstack([bgr[..., ::-1], chroma]), bgr),
        ("mono8", gray, gray),
        ("16UC1", gray.astype(np.uint16) * 200, gray.astype(np.uint16) * 200),
        ("yuv422", np.dstack([chroma, gray]), gray),
        ("yuv422_yuy2", np.dstack([gray, chroma]), gray),
    ]:
        decoded = decode_raw(
            make_image_message(encoding, np.ascontiguousarray(pixels), padding, big_endian)
        )
        assert np.array_equal(decoded.reshape(expected.shape), expected), encoding


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_red_stays_red(pattern):
    tile = np.array([200 * (colour == "r") for colour in pattern], np.uint8).reshape(2, 2)
    assert decode_raw(make_image_message(f"bayer_{pattern}8", np.tile(tile, (4, 4))))[
        4, 4
    ].tolist() == [0, 0, 200]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"step": 3}, "step of 3"),
        ({"data": b"12"}, "2 bytes"),
        ({"encoding": "h264"}, "h264"),
        ({"width": 0}, "0x4"),
    ],
)
def test_inconsistent_image_message_is_rejected(change, cause):
    message = make_image_message("mono8", np.zeros((4, 6), np.uint8))
    vars(message).update(change)
    with pytest.raises(StdnetError, match=cause):
        decode_raw(message)


@pytest.mark.parametrize("data", [b"", b"not an image", b"\xff\xd8\xff\xe0"])
def test_undecodable_bytes_are_rejected(data):
    with pytest.raises(StdnetError, match="not a readable image"):
        decode_compressed(data)


def test_sixteen_bits_keep_a_faint_target_beside_a_hot_pixel():
    counts = np.random.default_rng(0).normal(7800, 3, (64, 64)).astype(np.uint16)
    counts[30:33, 30:33] = 7900
    to_luma = LumaConverter()
    before = to_luma(counts)
    counts[4, 4] = 65535
    after = to_luma(counts)
    assert int(after[31, 31]) - np.median(after) > 60
    assert abs(np.median(after) - np.median(before)) <= 1


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize(
    ("encoding", "dtype"),
    [
        ("8SC1", np.int8),
        ("16SC1", np.int16),
        ("32SC1", np.int32),
        ("32FC1", np.float32),
        ("64FC1", np.float64),
    ],
)
def test_signed_and_float_encodings_keep_a_hot_target(encoding, dtype, big_endian):
    temperatures = np.full((40, 40), -20, dtype)
    temperatures[5, 7] = 80
    if temperatures.dtype.kind == "f":
        temperatures[0, :3] = np.nan, np.inf, -np.inf
    image = decode_raw(make_image_message(encoding, temperatures, 3, big_endian))
    check_image(image)
    luma = LumaConverter()(image)
    assert np.argwhere(luma > int(luma[-1, -1]) + 50).tolist() == [[5, 7]]


def test_parse_size_accepts_common_formats():
    assert {parse_size(text) for text in ("640x512", " 640 X 512", "640,512")} == {(640, 512)}
    for text in ("640", "0x5", "99999x5", "axb"):
        with pytest.raises(StdnetError):
            parse_size(text)
