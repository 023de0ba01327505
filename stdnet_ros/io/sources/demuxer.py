"""Reads the packets of a video file, and detects damage to its container."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from stdnet_ros.errors import StdnetError

_MAX_MATROSKA_OVERHEAD_BYTES = 64  # between two blocks: a cluster header and a block header
_TS_PACKET_SIZES = 188, 192, 204
_MAX_AVI_SEGMENT_BYTES = 2**30
_END_TOLERANCE_FRAMES = 1.5


class Demuxer:
    """One pass over the first video stream. `faults` describes the damage found so far."""

    def __init__(self, path: Path, default_rate: float) -> None:
        self._file_size = path.stat().st_size
        # With sortdts, AVI is read by its index, so that stamps stay right after a damaged chunk.
        # A truncated file of several segments has an index that omits the last one.
        use_index = path.suffix.lower() == ".avi" and self._file_size <= _MAX_AVI_SEGMENT_BYTES
        options = {"fflags": "+sortdts"} if use_index else {}
        try:  # an absolute path is never a URL
            self._container = av.open(str(path.resolve()), container_options=options)
        except av.FFmpegError as error:
            raise StdnetError(f"{path}: not a readable video: {error.strerror}") from error
        self.format_name = self._container.format.name.split(",")[0]
        # FFmpeg opens a text file as a video of a terminal.
        if not self._container.streams.video or self.format_name == "tty":
            self.close()
            raise StdnetError(f"{path}: not a video or an image")
        self.stream: Any = self._container.streams.video[0]
        self.frame_rate = float(
            self.stream.average_rate or self.stream.guessed_rate or default_rate
        )
        self.has_timestamps = not self._container.format.flags & av.format.Flags.no_timestamps.value
        self.faults: list[str] = []
        self.lost_data_count = 0
        """The number of positions at which whole packets may be missing."""

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Any]:
        is_matroska = self.format_name == "matroska"  # which states one duration for all streams
        streams = list(self._container.streams) if is_matroska else [self.stream]
        end_offset, end_time, decode_stamps = None, 0.0, list[int]()
        try:
            for packet in self._container.demux(streams):
                if not packet.size:
                    continue
                if is_matroska and packet.pos is not None:
                    skipped_bytes = packet.pos - (end_offset or packet.pos)
                    self.lost_data_count += skipped_bytes > _MAX_MATROSKA_OVERHEAD_BYTES
                    end_offset = packet.pos + packet.size
                if packet.pts is not None:
                    end_pts = packet.pts + (packet.duration or 0)
                    end_time = max(end_time, float(end_pts * packet.time_base))
                if packet.stream_index == self.stream.index:
                    if packet.is_corrupt:
                        self._add_fault("a packet is incomplete")
                    # The first packet's, the previous packet's and this one's.
                    decode_stamps = [*decode_stamps[:1], *decode_stamps[1:][-1:], packet.dts or 0]
                    yield packet
        except av.FFmpegError as error:
            self._add_fault(f"reading stopped early: {error.strerror}")
        if fault := self._check_end(self._file_size - (end_offset or 0), end_time, decode_stamps):
            self._add_fault(fault)

    def _add_fault(self, fault: str) -> None:
        self.faults += [fault] * (fault not in self.faults)
        self.lost_data_count += self.format_name != "avi"  # whose gaps are empty chunks

    def _check_end(self, unread_bytes: int, end_time: float, decode_stamps: list[int]) -> str:
        """Compares the last packets with the header. Returns the contradiction, or ""."""
        stream, duration = self.stream, 0.0
        if self.format_name == "avi" and stream.frames and len(decode_stamps) == 3:
            first, previous, last = decode_stamps  # AVI counts empty chunks as frames
            if not last - first < stream.frames <= last - first + max(last - previous, 1):
                return f"the header states {stream.frames} frames, but it has {last - first + 1}"
        elif self.format_name == "mpegts":
            is_whole = any(self._file_size % size == 0 for size in _TS_PACKET_SIZES)
            return "" if is_whole else "the file is truncated"
        elif self.format_name == "mov":
            duration = float((stream.duration or 0) * stream.time_base)
        elif self.format_name == "matroska":
            duration = (self._container.duration or 0) / av.time_base
            if not duration and unread_bytes > _MAX_MATROSKA_OVERHEAD_BYTES:
                return "the recording was not closed"
        if duration - end_time > _END_TOLERANCE_FRAMES / self.frame_rate:
            return f"the header states {duration:.2f} s, but it ends at {end_time:.2f} s"
        return ""
