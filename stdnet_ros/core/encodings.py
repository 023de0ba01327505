"""Decodes ROS image messages to gray or BGR arrays of 8 or 16 bits."""

import io
import warnings
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from stdnet_ros.core.image import MAX_SIDE, check_image, check_size
from stdnet_ros.errors import StdnetError


class Encoding(NamedTuple):
    depth: int  # bytes per channel
    channels: int
    conversion: int | None = None  # an OpenCV colour conversion code
    bgr_conversion: int | None = None  # for YUV, where `conversion` gives only the luma
    planar: bool = False  # the luma rows are followed by half as many chroma rows
    type_code: str = "u"  # NumPy's: unsigned, signed ("i") or float ("f")


_STRETCHED_MAX = 60_000  # below the level that counts as saturated
_FORMATS = "JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "JPEG2000"

# ROS names a Bayer pattern by its first two rows, OpenCV by pixels 2 and 3 of the second row.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
_GENERIC_TYPES = ("u", "u", [1, 2]), ("s", "i", [1, 2, 4]), ("f", "f", [4, 8])
_UYVY = Encoding(1, 2, cv2.COLOR_YUV2GRAY_UYVY, cv2.COLOR_YUV2BGR_UYVY)
_YUYV = Encoding(1, 2, cv2.COLOR_YUV2GRAY_YUY2, cv2.COLOR_YUV2BGR_YUY2)

ENCODINGS = {
    **{
        f"{8 * depth}{letter}c{channels}": Encoding(depth, channels, type_code=type_code)
        for letter, type_code, depths in _GENERIC_TYPES
        for depth, channels in product(depths, (1, 3, 4))
    },
    "yuv422": _UYVY,
    "uyvy": _UYVY,
    "yuv422_yuy2": _YUYV,
    "yuyv": _YUYV,
    "nv12": Encoding(1, 1, None, cv2.COLOR_YUV2BGR_NV12, planar=True),
    "nv21": Encoding(1, 1, None, cv2.COLOR_YUV2BGR_NV21, planar=True),
} | {
    f"{name}{8 * depth}": Encoding(depth, channels, conversion)
    for depth in (1, 2)
    for name, channels, conversion in [
        ("mono", 1, None),
        ("bgr", 3, None),
        ("bgra", 4, None),
        ("rgb", 3, cv2.COLOR_RGB2BGR),
        ("rgba", 4, cv2.COLOR_RGBA2BGR),
        *((f"bayer_{pattern}", 1, code) for pattern, code in _BAYER.items()),
    ]
}


def decode_raw(message: Any, colour: bool = False) -> np.ndarray:
    """Decodes a `sensor_msgs/Image`, without copying its data where possible.

    YUV gives only its luma, unless `colour` is true.
    """
    name, width, height, step = message.encoding, message.width, message.height, message.step
    check_size(width, height)
    if not (encoding := ENCODINGS.get(name.lower())):
        raise StdnetError(f"encoding {name[:40]!r} is not supported; use mono8, bgr8 or yuv422")
    row_bytes = width * encoding.channels * encoding.depth
    row_count = height + (height + 1) // 2 if encoding.planar else height
    if step < row_bytes or len(message.data) != step * row_count:
        raise StdnetError(
            f"a {width}x{height} {name} image cannot have a step of {step} "
            f"and {len(message.data)} bytes"
        )
    image = np.frombuffer(message.data, np.uint8).reshape(row_count, step)[:, :row_bytes]
    if (dtype := np.dtype(f"{encoding.type_code}{encoding.depth}")) != np.uint8:
        stored_dtype = dtype.newbyteorder(">" if message.is_bigendian else "<")
        image = _to_unsigned(
            np.ascontiguousarray(image).view(stored_dtype).astype(dtype, copy=False)
        )
    image = image.reshape(row_count, width, encoding.channels)
    odd = width % 2 or (encoding.planar and height % 2)  # chroma is subsampled by two
    try:
        if colour and encoding.bgr_conversion and not odd:
            return cv2.cvtColor(image, encoding.bgr_conversion)
        if encoding.bgr_conversion and odd:
            return image[:height, :, int(encoding is _UYVY)]
        if encoding.conversion is None:
            return image[:height]
        return cv2.cvtColor(image, encoding.conversion)
    except cv2.error as error:
        raise StdnetError(f"a {name} image cannot be {width}x{height}") from error


def _to_unsigned(image: np.ndarray) -> np.ndarray:
    """Offsets 8- and 16-bit signed values. Stretches wider types, whose range is unknown."""
    if image.dtype.kind == "u":
        return image
    if image.itemsize <= 2:
        return (image.astype(np.int32) - np.iinfo(image.dtype).min).astype(f"u{image.itemsize}")
    with np.errstate(all="ignore"):
        values = image.astype(np.float32)
        finite = np.isfinite(values)
        if not finite.all():
            values[~finite] = np.median(values[finite]) if finite.any() else 0
    stretched = np.empty(image.shape, np.uint16)
    return cv2.normalize(values, stretched, 0, _STRETCHED_MAX, cv2.NORM_MINMAX, cv2.CV_16U)


def decode_compressed(data: Any, colour: bool = True) -> np.ndarray:
    """Decodes the bytes of an image file, such as a JPEG or PNG, detecting its format.

    Without `colour`, a JPEG gives only its luma, in half the time.
    """
    unreadable = StdnetError(f"these {len(data)} bytes are not a readable image")
    try:  # check the header first, because a few bytes can decompress to gigabytes
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            header = Image.open(io.BytesIO(data), formats=_FORMATS)
            header.verify()  # an old libpng prints checksum errors to stderr
    except Image.DecompressionBombError as error:
        raise StdnetError(f"a frame must be 1 to {MAX_SIDE} px a side: {error}") from error
    except Exception as error:  # Pillow's readers have no common exception class
        raise unreadable from error
    check_size(*header.size)
    try:
        gray = header.format == "JPEG" and not colour
        flags = cv2.IMREAD_GRAYSCALE if gray else cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        raise unreadable from error
    if image is None:
        raise unreadable
    check_image(image)
    return image
