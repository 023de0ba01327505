"""Decodes the messages of a camera topic into frames."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.ros_messages import read_image, to_nanoseconds
from stdnet_ros.io.rosbag.packets import PacketDecoder, is_packet
from stdnet_ros.io.rosbag.reader import BagReader
from stdnet_ros.io.sources import Frame, FrameSelector
from stdnet_ros.io.sources.video_decoder import convert_frame


class ImageTopicDecoder:
    """Takes messages in order. Stores the cause in `errors[number]` if one gives no frame."""

    def __init__(
        self, bag: BagReader, topic: str, selector: FrameSelector, colour: bool, errors: dict
    ) -> None:
        self._bag, self._topic, self._is_selected, self._colour = bag, topic, selector, colour
        self._errors, self._video = errors, PacketDecoder()
        self._number = self._start_ns = self.frame_count = 0
        # A video decoder delays and reorders frames. Each frame keeps its own header, while
        # frame numbers and log times stay in arrival order.
        self._headers: dict[int, Any] = {}
        self._arrivals: deque[tuple[int, int]] = deque()

    def add_message(self, log_time_ns: int, payload: bytes) -> list[Frame]:
        self._start_ns = self._start_ns if self._number else log_time_ns
        self._number = number = self._number + 1
        try:
            message = self._bag.decode_message(self._topic, payload)
            if is_packet(message):
                self._headers[number] = getattr(message, "header", message)
                self._arrivals.append((number, log_time_ns))
                return list(self._convert_video(self._video.decode_packet(message, number)))
            if not self._is_selected(number, (log_time_ns - self._start_ns) / 1e9):
                return []
            image = None if hasattr(message, "detections") else read_image(message, self._colour)
            frame = self._create_frame(number, log_time_ns, message.header, image)
            if image is None or self._colour:
                return [frame]
            return [replace(frame, decode_colour=partial(read_image, message, True))]
        except StdnetError as error:
            if self._headers.pop(number, None):
                self._arrivals.pop()
            self._errors[number] = str(error)
            return []

    def flush_frames(self) -> list[Frame]:
        frames = list(self._convert_video(self._video.flush()))
        self._drop_packets_before(self._number + 1)
        return frames

    def _convert_video(self, video_frames: Iterator[Any]) -> Iterator[Frame]:
        for video_frame in video_frames:
            if video_frame.key_frame:
                self._drop_packets_before(video_frame.pts)
            if header := self._headers.pop(video_frame.pts, None):
                number, log_time_ns = self._arrivals.popleft()
                if self._is_selected(number, (log_time_ns - self._start_ns) / 1e9):
                    yield self._create_frame(
                        number, log_time_ns, header, convert_frame(video_frame)
                    )

    def _drop_packets_before(self, end: int) -> None:
        for number in [number for number in self._headers if number < end]:
            del self._headers[number]
            self._errors[self._arrivals.popleft()[0]] = "no key frame comes before it"

    def _create_frame(self, number: int, log_time_ns: int, header: Any, image: Any) -> Frame:
        self.frame_count += 1
        stamp_ns = to_nanoseconds(header.stamp if hasattr(header, "stamp") else header.timestamp)
        time = (log_time_ns - self._start_ns) / 1e9
        return Frame(number, stamp_ns / 10**9, image, time, stamp_ns, log_time_ns, header.frame_id)
