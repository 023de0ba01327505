"""Reads CVAT XML, for video or for images. CVAT numbers frames from 0."""

import re
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import Element

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations import shapes
from stdnet_ros.io.annotations.types import Annotation, AnnotationSet, FrameAnnotations, LabelSchema
from stdnet_ros.io.parsing import load_xml, locate_errors, parse_floats

VIDEO_FRAME_PATTERN = re.compile(r"frame_(\d{6})(\.png)?", re.IGNORECASE)
"""The name that CVAT gives to a frame of a video."""

_CUBOID_KEYS = [
    f"{axis}{corner}{face}" for face, corner, axis in product("12", ("tl", "bl", "tr", "br"), "xy")
]


def read_cvat(path: Path, _schema: LabelSchema) -> AnnotationSet:
    root = load_xml(path, "annotations")
    with locate_errors(f"{path}, meta"):
        labels = root.iterfind("meta//labels/label")
        classes = [label.findtext("name", "") for label in labels if not label.findtext("parent")]
        sides = (root.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
        video_size, frame_range = _parse_size(*sides), _parse_frame_range(root)
    tag_count = len(root.findall("tag") + root.findall("image/tag"))
    warnings = [f"{path}: {tag_count} <tag> labels have no box and are unused"] * bool(tag_count)
    images = [_parse_image(path, image) for image in root.iterfind("image")]
    if not images and len(root.findall("meta//tasks/task")) > 1:
        raise StdnetError(f"{path}: this project has several videos; export each task separately")
    frames = {frame.number: frame for frame in images}
    for track in root.iterfind("track"):
        for shape in _list_shapes(track):
            location = f"{path}, track {track.get('id')}, frame {shape.get('frame')}"
            with locate_errors(location):
                number = int(shape.attrib["frame"]) + 1
                if frame_range and number not in frame_range:
                    raise ValueError("size, start_frame and frame_filter exclude this frame")
                label = _parse_shape(
                    location, shape, track.attrib["label"], int(track.attrib["id"])
                )
            empty_frame = FrameAnnotations(location, number=number, size=video_size)
            frames.setdefault(number, empty_frame).annotations.append(label)
    if not images:
        ordered = [frames[number] for number in sorted(frames)]
        return AnnotationSet(ordered, classes, 0, True, frame_range, warnings)
    is_video = all(VIDEO_FRAME_PATTERN.fullmatch(frame.image_name) for frame in images)
    frame_count = 0 if is_video else len(frame_range or ())
    return AnnotationSet(images, classes, frame_count, warnings=warnings)


def _parse_frame_range(root: Element) -> range | None:
    """Returns the numbers, from 1, of the video's frames that the task or the job contains."""
    task = next((entry for entry in root.iterfind("meta//*[size]")), Element("task"))
    size, start = (int(task.findtext(tag) or 0) for tag in ("size", "start_frame"))
    frame_filter = task.findtext("frame_filter", "").strip()
    if not (match := re.fullmatch(r"(?:step\s*=\s*([1-9]\d*))?", frame_filter, re.IGNORECASE)):
        raise ValueError(f"frame_filter must be step=N, not {frame_filter[:40]!r}")
    if not 0 <= size < 10**9 or (not size and (start or frame_filter)):
        raise ValueError("size must be the number of labelled frames")
    step = int(match[1] or 1)
    return range(start + 1, start + 1 + size * step, step) or None


def _parse_image(path: Path, image: Element) -> FrameAnnotations:
    with locate_errors(location := f"{path}, image {image.get('id')}"):
        name = image.get("name", "")
        match = VIDEO_FRAME_PATTERN.fullmatch(name)
        number = int(match[1] if match and not match[2] else image.attrib["id"]) + 1
        labels = [_parse_shape(location, s, s.attrib["label"]) for s in _list_shapes(image)]
        size = _parse_size(image.get("width"), image.get("height"))
    return FrameAnnotations(location, labels, name, number, size)


def _parse_size(width: str | None, height: str | None) -> tuple[int, int] | None:
    return (int(width), int(height)) if width and height else None


def _list_shapes(parent: Element) -> list[Element]:
    """Returns the visible shapes of an image, a track or a skeleton."""
    children = [child for child in parent if child.tag not in ("tag", "attribute")]
    children = [child for child in children if not shapes.is_true(child.get("outside"))]
    return [child for child in children if child.tag != "skeleton" or _list_shapes(child)]


def _parse_shape(location: str, shape: Element, class_name: str, track_id: int = -1) -> Annotation:
    def parse_attributes(*keys: str) -> list[float]:
        return parse_floats((shape.attrib[key] for key in keys), len(keys))

    if shape.tag == "box":
        box = tuple(parse_attributes("xtl", "ytl", "xbr", "ybr"))
    elif shape.tag == "ellipse":
        x, y, radius_x, radius_y = parse_attributes("cx", "cy", "rx", "ry")
        box = x - radius_x, y - radius_y, x + radius_x, y + radius_y
    elif shape.tag == "mask":
        left, top, width, height = parse_attributes("left", "top", "width", "height")
        box = left, top, left + width, top + height
    elif shape.tag == "cuboid":
        box = shapes.enclose_points(parse_attributes(*_CUBOID_KEYS))
    elif shape.tag in ("polygon", "polyline", "skeleton"):
        parts = _list_shapes(shape) if shape.tag == "skeleton" else [shape]
        texts = [text for part in parts for text in re.split("[,;]", part.attrib["points"])]
        with locate_errors(f"<{shape.tag}>"):
            box = shapes.enclose_points(parse_floats(texts, len(texts)))
    else:  # <points> may be one object or several, and gives no size
        raise ValueError(f"the shape <{shape.tag}> has no enclosing box; draw a box or a polygon")
    degrees = parse_floats([shape.get("rotation") or 0], 1)[0]
    attributes = {child.get("name", ""): child.text for child in shape.iterfind("attribute")}
    enclosing_box = shapes.enclose_rotated(box, degrees, shape.tag == "ellipse")
    ignored = shapes.has_ignore_attribute(attributes)
    return Annotation(location, enclosing_box, class_name, ignored, track_id)
