"""Videos, images and frame directories as sequences of stamped frames."""

from pathlib import Path

from stdnet_ros.io.sources.base import Frame, FrameSelector, FrameSource, InputSettings
from stdnet_ros.io.sources.images import IMAGE_SUFFIXES, ImageSource, read_image
from stdnet_ros.io.sources.paths import check_exists, get_input_name

__all__ = ["Frame", "FrameSelector", "FrameSource", "InputSettings", "get_input_name", "read_image"]


def open_media(path: Path, frame_rate: float = InputSettings.fps) -> FrameSource:
    """Opens a video, an image or a frame directory. A video's own rate overrides `frame_rate`."""
    check_exists(path)
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSource(path, frame_rate)
    from stdnet_ros.io.sources.video import VideoSource  # PyAV is slow to import

    return VideoSource(path, frame_rate)
