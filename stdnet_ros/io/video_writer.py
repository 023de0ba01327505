"""Writes H.264 video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from stdnet_ros.utils.atomic import write_atomically

_ENCODER_OPTIONS = {"crf": "16", "preset": "veryfast"}  # this quality preserves a 4 px target


@contextmanager
def open_video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields `write(bgr_image)`. The video has the first image's size, rounded up to even."""
    frame_rate = Fraction(rate).limit_denominator(1001)
    with write_atomically(path) as partial, av.open(str(partial.resolve()), "w", "mp4") as output:
        stream = output.add_stream("libx264", frame_rate, dict(_ENCODER_OPTIONS))
        assert isinstance(stream, av.VideoStream)

        def write(image: np.ndarray) -> None:
            height, width = image.shape[:2]
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            if not (codec := stream.codec_context).is_open:
                codec.height, codec.width = image.shape[:2]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))

        yield write
        output.mux(stream.encode())
