"""Reads video files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import av
import numpy as np

from stdnet_ros.core.image import check_size
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.parsing import locate_errors
from stdnet_ros.io.sources.base import Frame, FrameSelector, FrameSource
from stdnet_ros.io.sources.demuxer import Demuxer
from stdnet_ros.io.sources.paths import get_input_name
from stdnet_ros.io.sources.video_decoder import VideoDecoder, convert_frame


class VideoSource(FrameSource):
    def __init__(self, path: Path, default_rate: float) -> None:
        self.path, self.name = path, get_input_name(path)
        self._faults: list[str] = []
        self._readable_numbers: list[int] = []  # known after a whole pass
        with closing(Demuxer(path, default_rate)) as demuxer, locate_errors(path):
            self.frame_rate, self.frame_count = demuxer.frame_rate, demuxer.stream.frames or None
            codec = demuxer.stream.codec_context
            check_size(codec.width or 1, codec.height or 1)

    @property
    def warnings(self) -> list[str]:
        causes = "; ".join(self._faults)
        return [f"only part of the video was read: {causes}"] if causes else []

    @property
    def is_partial(self) -> bool:
        return bool(self._faults)

    def scan_frames(self, thorough: bool = True) -> Sequence[int]:
        if not thorough and not self._readable_numbers:
            with closing(Demuxer(self.path, self.frame_rate)) as demuxer:
                count = sum(not packet.is_discard for packet in demuxer)
            if count == self.frame_count and not demuxer.faults:
                return range(1, count + 1)
        if not self._readable_numbers:
            for _ in self._decode_frames():
                pass
        return self._readable_numbers

    def _read_frames(self, is_selected: FrameSelector) -> Iterator[Frame]:
        for number, stamp, frame in self._decode_frames():
            if is_selected(number, stamp):
                upright = np.rot90(convert_frame(frame), frame.rotation // 90)
                yield Frame.from_stamp(number, stamp, np.ascontiguousarray(upright))

    def _decode_frames(self) -> Iterator[tuple[int, float, av.VideoFrame]]:
        numbers = []
        with closing(Demuxer(self.path, self.frame_rate)) as demuxer:
            for number, stamp, frame in (decoder := VideoDecoder(demuxer)):
                with locate_errors(self.path):
                    check_size(frame.width, frame.height)
                numbers.append(number)
                self._faults = self._faults if self._readable_numbers else decoder.faults
                yield number, stamp, frame
        self._faults = decoder.faults
        if not numbers:
            causes = "".join(f"; {fault}" for fault in self._faults)
            raise StdnetError(f"{self.path}: the video has no readable frames{causes}")
        self._readable_numbers, self.frame_count = numbers, numbers[-1]
