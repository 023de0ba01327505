"""Converts to and from ROS messages, as rclpy or rosbags objects."""

import json
import math
import posixpath
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from stdnet_ros.core.boxes import make_boxes
from stdnet_ros.core.camera import Camera
from stdnet_ros.core.encodings import decode_compressed, decode_raw
from stdnet_ros.core.health import Health
from stdnet_ros.core.tile_statistics import GRID_SHAPE
from stdnet_ros.core.types import (
    FLYING_CLASSES,
    SCORED_CLASSES,
    Detections,
    FrameInfo,
    ScoreThresholds,
    check_detection_count,
)
from stdnet_ros.core.visibility import Visibility, find_usable_tiles
from stdnet_ros.errors import StdnetError
from stdnet_ros.tracking.status import Status
from stdnet_ros.tracking.track import Track

_DATA_URI_PREFIX = "data:application/json,"
# A detection's further hypotheses. They divide its score, so the first one remains the best.
_SUBCLASS_IDS = tuple(f"flying/{name}" for name in FLYING_CLASSES)


def get_camera_info_topic(image_topic: str) -> str:
    return posixpath.join(posixpath.dirname(image_topic), "camera_info")


def to_nanoseconds(stamp: Any) -> int:
    return int(stamp.sec * 10**9 + stamp.nanosec)


def to_seconds(stamp: Any) -> float:
    return to_nanoseconds(stamp) / 10**9


def read_image(message: Any, colour: bool = False) -> np.ndarray:
    is_raw = hasattr(message, "encoding")
    return decode_raw(message, colour) if is_raw else decode_compressed(message.data, colour)


def read_detections(message: Any, info: Any = None) -> Detections:
    """Converts a Detection2DArray and its FrameInfo. A box without a hypothesis scores 1."""
    check_detection_count(len(message.detections))
    rows, scores, class_ids = [], [], []
    class_scores = np.zeros((len(message.detections), len(SCORED_CLASSES)))
    for index, detection in enumerate(message.detections):
        box, hypotheses = detection.bbox, [result.hypothesis for result in detection.results]
        best: Any = max(hypotheses, key=lambda hypothesis: hypothesis.score, default=None)
        rows.append([box.center.position.x, box.center.position.y, box.size_x, box.size_y])
        scores.append(best.score if best else 1.0)
        class_ids.append(best.class_id if best else "")
        subclass_ids = tuple(hypothesis.class_id for hypothesis in hypotheses[1:])
        if subclass_ids == _SUBCLASS_IDS and best.score > 0:
            flying = [hypothesis.score / best.score for hypothesis in hypotheses[1:]]
            class_scores[index] = *flying, 1 - sum(flying)
    with np.errstate(all="ignore"):  # the tracker discards boxes that are not finite
        boxes = make_boxes(*np.hsplit(np.array(rows).reshape(-1, 4), 2))
    stamp = to_seconds(message.header.stamp)
    frame_info = FrameInfo() if info is None else read_frame_info(info)
    return Detections(boxes, np.array(scores), stamp, frame_info, tuple(class_ids), class_scores)


def read_frame_info(message: Any) -> FrameInfo:
    is_valid = message.homography_valid and np.isfinite(message.homography).all()
    return FrameInfo(
        message.width,
        message.height,
        np.reshape(message.homography, (3, 3)) if is_valid else None,
        to_seconds(message.previous_stamp),
        message.regions_left_out,
        message.degraded_reason,
        Health(message.health if message.health <= max(Health) else 0),
    )


def read_thresholds(message: Any) -> ScoreThresholds | None:
    """Returns the thresholds in a VisionInfo, or None if it is from another kind of detector."""
    if not message.database_location.startswith(_DATA_URI_PREFIX):
        return None
    try:
        return ScoreThresholds(**json.loads(message.database_location[len(_DATA_URI_PREFIX) :]))
    except (TypeError, ValueError, RecursionError) as error:
        raise StdnetError(f"database_location holds no valid thresholds: {error}") from error


def read_visibility(message: Any) -> np.ndarray | None:
    """Returns the tiles of a Visibility message, or None unless they have `GRID_SHAPE`."""
    shape = message.row_count, message.column_count
    if shape != GRID_SHAPE or len(message.tiles) != math.prod(shape):
        return None
    return np.minimum(np.reshape(message.tiles, shape), np.uint8(Visibility.UNKNOWN))


def read_attitude(message: Any) -> tuple[float, tuple[float, ...]]:
    """Returns the stamp and the (x, y, z, w) quaternion of an Imu, Odometry or PoseStamped."""
    if getattr(message, "orientation_covariance", [0])[0] == -1:
        raise StdnetError("this IMU gives no orientation; use a fused one, such as mavros/imu/data")
    pose = message
    while hasattr(pose, "pose"):
        pose = pose.pose
    rotation = pose.orientation
    return to_seconds(message.header.stamp), (rotation.x, rotation.y, rotation.z, rotation.w)


class MessageFactory:
    """Creates messages. rclpy does not check field types, so NumPy scalars are converted here.

    `create_message(type_name, **fields)` returns a message with defaults in its other fields, and
    `create_sequence(array)` returns the value of a variable-length field.
    """

    def __init__(
        self, create_message: Callable[..., Any], create_sequence: Callable[[np.ndarray], Any]
    ) -> None:
        self.create_message, self.create_sequence = create_message, create_sequence

    def create_stamp(self, stamp_ns: int) -> Any:
        sec, nanosec = divmod(stamp_ns, 10**9)
        return self.create_message("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)

    def create_header(self, stamp_ns: int, frame_id: str) -> Any:
        stamp = self.create_stamp(stamp_ns)
        return self.create_message("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)

    def create_image(self, header: Any, image: np.ndarray) -> Any:
        message = self.create_message("sensor_msgs/msg/Image", header=header)
        message.encoding = ("mono" if image.ndim == 2 else "bgr") + str(8 * image.itemsize)
        message.height, message.width = image.shape[:2]
        message.step = image.nbytes // len(image)
        message.data = self.create_sequence(np.ravel(image).view(np.uint8))
        return message

    def create_label_info(self, header: Any, classes: Iterable[str], min_score: float) -> Any:
        message = self.create_message("vision_msgs/msg/LabelInfo", header=header)
        message.threshold = float(min_score)
        message.class_map = [
            self.create_message("vision_msgs/msg/VisionClass", class_id=index, class_name=name)
            for index, name in enumerate(classes)
        ]
        return message

    def create_vision_info(self, model_name: str, thresholds: ScoreThresholds) -> Any:
        message = self.create_message("vision_msgs/msg/VisionInfo", method=model_name)
        values = json.dumps(asdict(thresholds), separators=(",", ":"))
        message.database_location = _DATA_URI_PREFIX + values
        return message

    def create_detection(
        self, header: Any, box: np.ndarray, score: float, class_id: str, id: str = ""
    ) -> Any:
        x1, y1, x2, y2 = map(float, box)
        message = self.create_message("vision_msgs/msg/Detection2D", header=header, id=id)
        message.results = self._create_hypotheses([(class_id, score)])
        centre = message.bbox.center.position
        centre.x, centre.y = (x1 + x2) / 2, (y1 + y2) / 2
        message.bbox.size_x, message.bbox.size_y = x2 - x1, y2 - y1
        return message

    def _create_hypotheses(self, pairs: Iterable[tuple[str, float]]) -> list[Any]:
        results = []
        for class_id, score in pairs:
            results.append(
                result := self.create_message("vision_msgs/msg/ObjectHypothesisWithPose")
            )
            result.hypothesis.class_id, result.hypothesis.score = class_id, float(score)
        return results

    def _create_detection_array(self, header: Any, rows: Iterable[tuple]) -> Any:
        message = self.create_message("vision_msgs/msg/Detection2DArray", header=header)
        message.detections = [self.create_detection(header, *row) for row in rows]
        return message

    def create_detections(self, header: Any, detections: Detections) -> Any:
        rows = zip(detections.boxes, detections.scores, detections.class_ids, strict=True)
        message = self._create_detection_array(header, rows)
        if (class_scores := detections.class_scores) is not None:
            for index in np.flatnonzero(class_scores.any(1)).tolist():
                scores = class_scores[index, :-1] * detections.scores[index]
                pairs = zip(_SUBCLASS_IDS, scores, strict=True)
                message.detections[index].results += self._create_hypotheses(pairs)
        return message

    def create_track_classes(self, header: Any, tracks: list[Track]) -> Any:
        """Gives each confirmed track one hypothesis per entry of its `class_scores`."""
        message = self.create_tracked_detections(header, tracks)
        confirmed = (track for track in tracks if track.confirmed)
        for detection, track in zip(message.detections, confirmed, strict=True):
            detection.results = self._create_hypotheses(track.class_scores.items())
        return message

    def create_tracked_detections(self, header: Any, tracks: list[Track]) -> Any:
        """Includes only confirmed tracks, because Detection2D has no state field."""
        confirmed = (track for track in tracks if track.confirmed)
        rows = ((track.box, track.score, track.class_id, str(track.id)) for track in confirmed)
        return self._create_detection_array(header, rows)

    def create_frame_info(self, header: Any, info: FrameInfo, previous_stamp: Any) -> Any:
        message = self.create_message("stdnet_ros/msg/FrameInfo", header=header)
        message.width, message.height = int(info.width), int(info.height)
        message.previous_stamp, message.health = previous_stamp, int(info.health)
        message.regions_left_out = int(info.regions_left_out)
        message.degraded, message.degraded_reason = bool(info.degraded), info.degraded
        if info.homography is not None:
            message.homography_valid = True
            message.homography = info.homography.ravel().astype(float)
        return message

    def create_visibility(self, header: Any, grid: np.ndarray | None) -> Any:
        message = self.create_message("stdnet_ros/msg/Visibility", header=header)
        if grid is not None:
            message.row_count, message.column_count = grid.shape
            message.tiles = self.create_sequence(grid.ravel())
            message.usable_fraction = int(np.count_nonzero(find_usable_tiles(grid))) / grid.size
        return message

    def create_tracks(self, header: Any, epoch: int, tracks: list[Track]) -> Any:
        message = self.create_message("stdnet_ros/msg/TrackArray", header=header, epoch=epoch)
        message.tracks = [self._create_track(to_nanoseconds(header.stamp), t) for t in tracks]
        return message

    def _create_track(self, stamp_ns: int, track: Track) -> Any:
        tubelet = [
            self.create_message(
                "stdnet_ros/msg/Sighting",
                stamp=self.create_stamp(stamp_ns + round((stamp - stamp_ns / 10**9) * 1e9)),
                box=np.array(box),
                score=score,
            )
            for stamp, box, score, _ in track.tubelet
        ]
        message = self.create_message("stdnet_ros/msg/Track", id=track.id, tubelet=tubelet)
        message.box, message.score = track.box.astype(float), float(track.score)
        message.class_id = track.class_id
        message.state, message.threat = int(track.state), int(track.threat)
        message.age, message.time_since_seen = float(track.age), float(track.time_since_seen)
        message.camera_fixed_valid = track.camera_fixed is not None
        message.camera_fixed = bool(track.camera_fixed)
        if bearing := track.bearing:
            message.bearing_valid, message.bearing = True, self._create_vector(*bearing.ray)
            message.azimuth, message.elevation = bearing.azimuth, bearing.elevation
            message.bearing_covariance[::3] = bearing.azimuth_sigma**2, bearing.elevation_sigma**2
            message.angular_width, message.angular_height = bearing.width, bearing.height
            message.angular_size_sigma = bearing.size_sigma
        if bearing and (rate := track.line_of_sight_rate):
            message.line_of_sight_rate_valid = True
            message.line_of_sight_rate = self._create_vector(*rate.vector)
            tangent_projection = np.eye(3) - np.outer(bearing.ray, bearing.ray)
            message.line_of_sight_rate_covariance[:] = rate.sigma**2 * tangent_projection.ravel()
        message.inverse_time_to_contact_valid = bool(track.looming)
        looming = track.looming or (0.0, math.inf)
        message.inverse_time_to_contact, message.inverse_time_to_contact_sigma = looming
        return message

    def _create_vector(self, x: float, y: float, z: float) -> Any:
        return self.create_message("geometry_msgs/msg/Vector3", x=x, y=y, z=z)

    def create_status(self, header: Any, status: Status, camera: Camera | None) -> Any:
        message = self.create_message("stdnet_ros/msg/Status", header=header, reason=status.reason)
        message.level, message.causes = int(status.level), int(status.causes)
        if status.frame_age is not None:
            message.frame_age_valid, message.frame_age = True, status.frame_age
        if camera:
            message.field_of_view_valid = True
            message.horizontal_field_of_view, message.vertical_field_of_view = camera.field_of_view
        return message

    def create_camera_info(self, header: Any, info: Any) -> Any:
        """Copies any object that has the fields of a CameraInfo."""
        message = self.create_message("sensor_msgs/msg/CameraInfo", header=header)
        for name in "height", "width", "distortion_model", "binning_x", "binning_y":
            setattr(message, name, getattr(info, name))
        for name in "x_offset", "y_offset", "height", "width":
            setattr(message.roi, name, getattr(info.roi, name))
        message.k, message.r, message.p = (np.array(m, float) for m in (info.k, info.r, info.p))
        message.d = self.create_sequence(np.array(info.d, float))
        return message

    def create_attitude(self, header: Any, quaternion: Iterable[float]) -> Any:
        message = self.create_message("geometry_msgs/msg/PoseStamped", header=header)
        rotation = message.pose.orientation
        rotation.x, rotation.y, rotation.z, rotation.w = map(float, quaternion)
        return message
