"""Loads a flight's photos and cut-outs, and writes a flight as a video or a bag."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from stdnet_ros.core.boxes import make_scaling
from stdnet_ros.core.image import LumaConverter, to_bgr
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations.mot import format_label_row, read_boxes
from stdnet_ros.io.sources import open_media
from stdnet_ros.io.video_writer import open_video_writer
from stdnet_ros.sim.cutouts import extract_cutout
from stdnet_ros.sim.flight import Flight
from stdnet_ros.sim.sprites import Sprite
from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY
from stdnet_ros.utils.atomic import write_atomically

_START_TIME_NS = 1_700_000_000 * 10**9  # not 0, which ROS treats as unset


def load_photos(paths: Sequence[Path], max_count: int = 32) -> list[np.ndarray]:
    """Returns up to about `max_count` BGR frames from each image, directory or video."""
    photos = []
    for source in map(open_media, paths):
        step = -(-(source.frame_count or 30 * max_count) // max_count)
        photos += [to_bgr(frame.image) for frame in source.read_frames(every=step)]
    return photos


def load_cutouts(paths: Sequence[Path]) -> list[Sprite]:
    """Extracts the objects of videos that have MOTChallenge labels in NAME.txt beside them."""
    sprites = []
    for path in paths:
        source, to_luma = open_media(path), LumaConverter()
        labels = read_boxes(path.with_suffix(".txt"))
        for frame in source.read_frames(every=10):
            luma = to_luma(frame.image)
            cutouts = (extract_cutout(luma, label) for label in labels[frame.number])
            sprites += [cutout.sprite for cutout in cutouts if cutout]
    if paths and not sprites:
        raise StdnetError("no labelled object in the cut-out videos has a smooth background")
    return sprites


def write_flight_video(flight: Flight, path: Path) -> Path:
    """Writes the video to `path` and MOTChallenge labels beside it. Returns the labels' path."""
    labels_path = path.with_suffix(".txt")
    with (
        write_atomically(labels_path) as temporary_path,
        temporary_path.open("w") as labels_file,
        open_video_writer(path, flight.rate) as write_frame,
    ):
        for number, frame in enumerate(tqdm(flight, "simulating", disable=None, leave=False), 1):
            write_frame(frame.image)
            for aircraft_id, box in zip(frame.ids, frame.boxes, strict=True):
                labels_file.write(format_label_row(number, aircraft_id, box))
    return labels_path


def write_flight_bag(flight: Flight, path: Path) -> None:
    """Writes a bag with the images, the calibration, the attitude and the ground truth."""
    from stdnet_ros.io.rosbag.typestore import MESSAGES
    from stdnet_ros.io.rosbag.writer import open_bag_writer

    (width, height), create_message = flight.size, MESSAGES.create_message
    k = make_scaling(1, -0.5, -0.5) @ flight.camera.calibration.matrix
    info = {"width": width, "height": height, "distortion_model": "plumb_bob", "d": np.zeros(5)}
    info |= {"k": k.ravel(), "r": np.eye(3).ravel(), "p": np.c_[k, [0] * 3].ravel()}
    with open_bag_writer(path) as write:
        for frame in tqdm(flight, "simulating", disable=None, leave=False):
            stamp_ns = _START_TIME_NS + round(frame.stamp * 1e9)
            header = MESSAGES.create_header(stamp_ns, "camera")
            rotation = flight.camera.get_rotation(frame.stamp).T
            attitude = Rotation.from_matrix(OPTICAL_TO_BODY @ rotation @ OPTICAL_TO_BODY.T)
            write("/attitude", stamp_ns, MESSAGES.create_attitude(header, attitude.as_quat()))
            camera_info = create_message("sensor_msgs/msg/CameraInfo", header=header, **info)
            write("/camera/camera_info", stamp_ns, camera_info)
            write("/camera/image_raw", stamp_ns, MESSAGES.create_image(header, frame.image))
            labels = create_message("vision_msgs/msg/Detection2DArray", header=header)
            labels.detections = [
                MESSAGES.create_detection(header, box, 1, "flying", str(aircraft_id))
                for box, aircraft_id in zip(frame.boxes, frame.ids, strict=True)
            ]
            write("/ground_truth", stamp_ns, labels)
