"""Decodes a camera topic of H.264 or H.265 packets, with one frame per packet."""

import re
from collections.abc import Iterator
from typing import Any

import av

from stdnet_ros.core.image import MAX_SIDE, check_size
from stdnet_ros.errors import StdnetError

PACKET_DEFINITIONS = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\n"
    "int32 height\nstring encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    "foxglove_msgs/msg/CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\n"
    "uint8[] data\nstring format",
}
_CODECS = {"264": "h264", "265|hevc": "hevc"}
_START_CODES = b"\0\0\1", b"\0\0\0\1"


def is_packet(message: Any) -> bool:
    if hasattr(message, "format") and bytes(message.data[:4]).startswith(_START_CODES):
        return True  # some drivers publish packets as CompressedImage
    return hasattr(message, "pts") or hasattr(message, "timestamp")


class PacketDecoder:
    """Yields frames in presentation order, starting at the first key frame."""

    def __init__(self) -> None:
        self._codec: Any = None
        self._has_key_frame = False

    def decode_packet(self, message: Any, number: int) -> Iterator[av.VideoFrame]:
        """The `pts` of each frame is the `number` of the packet that contained it."""
        if self._codec is None:
            encoding = message.encoding if hasattr(message, "pts") else message.format
            names = [name for regex, name in _CODECS.items() if re.search(regex, encoding, re.I)]
            if not names:
                raise StdnetError(f"the video format {encoding[:40]!r} is neither H.264 nor H.265")
            self._codec = av.CodecContext.create(names[0], "r")
            self._codec.options = {"max_pixels": str(MAX_SIDE**2)}
        packet = av.Packet(bytes(message.data))
        packet.pts = number
        if not packet.size:  # FFmpeg would take it as the end of the stream
            raise StdnetError("a video packet is empty")
        return self._decode(packet)

    def flush(self) -> Iterator[av.VideoFrame]:
        return self._decode(None) if self._codec else iter(())

    def _decode(self, packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError as error:
            if self._has_key_frame and packet is not None:
                raise StdnetError(f"a video packet is corrupt: {error.strerror}") from error
            return
        for frame in frames:
            self._has_key_frame |= frame.key_frame
            if self._has_key_frame:
                check_size(frame.width, frame.height)
                yield frame
