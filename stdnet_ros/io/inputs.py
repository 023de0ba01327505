"""Opens any input that a command accepts."""

from pathlib import Path

from stdnet_ros.io.sources import FrameSource, InputSettings, open_media
from stdnet_ros.io.sources.paths import check_exists, list_bag_files


def open_input(
    path: Path,
    settings: InputSettings | None = None,
    colour: bool = False,
    allow_no_camera: bool = False,
) -> FrameSource:
    """Opens a video, an image, a frame directory or a bag. The flags are those of `BagSource`."""
    settings = settings or InputSettings()
    check_exists(path)
    if path.name == "metadata.yaml":
        path = path.absolute().parent
    source: FrameSource
    if list_bag_files(path):
        from stdnet_ros.io.rosbag.source import BagSource  # rosbags is slow to import

        source = BagSource(path, settings, colour, allow_no_camera)
    else:
        source = open_media(path, settings.fps)
    source.calibration = settings.load_calibration()
    return source
