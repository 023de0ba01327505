"""Decodes a video stream. Frames after a lost frame keep their numbers and stamps."""

import math
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from stdnet_ros.io.sources.demuxer import Demuxer


def convert_frame(frame: av.VideoFrame) -> np.ndarray:
    """Returns 8-bit BGR; or 16-bit gray or BGR, if the video has more than 8 bits per channel."""
    pixel_format = frame.format
    depth = max(component.bits for component in pixel_format.components)
    if (pixel_format.bits_per_pixel if pixel_format.is_bayer else depth) <= 8:
        return frame.to_ndarray(format="bgr24")
    if len(pixel_format.components) < 3:
        return frame.to_ndarray(format="gray16le")
    return np.ascontiguousarray(frame.to_ndarray(format="rgb48le")[..., ::-1])


class VideoDecoder:
    """One pass over `demuxer`, which yields each frame's number, stamp and `av.VideoFrame`."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self._codec = demuxer, demuxer.stream.codec_context
        self._ticks_per_frame = 1 / (demuxer.frame_rate * float(demuxer.stream.time_base))
        # AVI and raw streams store no presentation times, so reordered frames take them in turn.
        self._has_pts = demuxer.has_timestamps and not (
            demuxer.format_name == "avi" and self._codec.has_b_frames
        )
        self._pending: dict[
            int, bool
        ] = {}  # by the pts of a packet without a frame: has it failed?
        self._first_pts: int | None = None  # of the first packet that should give a frame
        self._previous_pts, self._start_pts = -math.inf, 0.0
        self._lost_data_count, self._resync_pts = 0, -math.inf
        self._number, self._stamp = 0, -1 / demuxer.frame_rate
        self._lost_count = self._first_lost_number = self._error_count = 0

    @property
    def faults(self) -> list[str]:
        faults = list(self._demuxer.faults)
        if self._lost_count:
            faults.append(f"{self._lost_count} frames are lost, first {self._first_lost_number}")
        elif self._error_count:
            faults.append(f"{self._error_count} packets are damaged or lack a key frame")
        return faults

    def __iter__(self) -> Iterator[tuple[int, float, av.VideoFrame]]:
        leading_count = 0
        for index, packet in enumerate(self._demuxer):
            if not self._demuxer.has_timestamps:
                packet.pts = round(index * self._ticks_per_frame)
            elif self._demuxer.format_name == "avi":
                packet.pts = packet.dts
            if self._first_pts is None and not self._number:
                # Unless an index lists them, packets before the first key frame are not frames.
                if (packet.is_keyframe or self._demuxer.stream.frames) and not packet.is_discard:
                    self._first_pts, self._error_count = packet.pts, leading_count
                leading_count += not packet.is_discard
            yield from self._decode_packet(packet)
        yield from self._decode_packet(None)
        if self._error_count:
            self._count_lost_frames(sum(pts > self._previous_pts for pts in self._pending))

    def _decode_packet(self, packet: Any) -> Iterator[tuple[int, float, av.VideoFrame]]:
        pts = None if packet is None or packet.is_discard else packet.pts
        if self._demuxer.lost_data_count > self._lost_data_count:
            self._lost_data_count, self._resync_pts = self._demuxer.lost_data_count, math.inf
        if pts is not None and packet.is_keyframe and self._resync_pts == math.inf:
            self._resync_pts = math.inf if packet.is_corrupt else pts
        try:
            frames, has_failed = self._codec.decode(packet), False
        except av.FFmpegError:
            frames, has_failed = [], True
        self._error_count += has_failed + sum(frame.is_corrupt for frame in frames)
        if pts is not None:
            self._pending[pts] = has_failed
        for frame in frames:
            self._advance_to(frame)
            yield self._number, self._stamp, frame

    def _advance_to(self, frame: av.VideoFrame) -> None:
        """Sets the number and the stamp to those of `frame`."""
        pts, lost_count = self._get_presentation_time(frame), 0
        if not self._number:
            first_pts = pts if self._first_pts is None else min(pts, self._first_pts)
            self._start_pts, self._previous_pts = first_pts, first_pts - 1
        skipped = [other for other in self._pending if self._previous_pts < other < pts]
        gap_count = round((pts - self._previous_pts) / self._ticks_per_frame) - bool(self._number)
        # A packet also gives no frame if it is a second field or a hidden reference frame.
        if self._error_count or (gap_count > 0 and not frame.interlaced_frame):
            lost_count = len(skipped)
        if self._previous_pts < self._resync_pts:  # otherwise a gap is a variable frame rate
            lost_count = max(lost_count, gap_count)
        for other in (*skipped, pts):
            self._pending.pop(other, None)
        self._count_lost_frames(lost_count)
        self._number, self._previous_pts = self._number + lost_count + 1, pts
        elapsed = float((pts - self._start_pts) * self._demuxer.stream.time_base)
        step = (lost_count + 1) / self._demuxer.frame_rate
        self._stamp = elapsed if elapsed > self._stamp else self._stamp + step

    def _get_presentation_time(self, frame: av.VideoFrame) -> int:
        next_pts = round(self._previous_pts + self._ticks_per_frame) if self._number else 0
        if frame.pts is None:
            return next_pts
        if self._has_pts:
            return frame.pts
        earliest = max(self._previous_pts + 1, frame.pts if frame.key_frame else -math.inf)
        decoded = (pts for pts, has_failed in self._pending.items() if not has_failed)
        return min((pts for pts in decoded if pts >= earliest), default=next_pts)

    def _count_lost_frames(self, count: int) -> None:
        if count and not self._lost_count:
            self._first_lost_number = self._number + 1
        self._lost_count += count
