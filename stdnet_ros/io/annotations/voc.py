"""Reads Pascal VOC XML: one file per image, with inclusive pixel coordinates from 1."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from stdnet_ros.io.annotations import shapes
from stdnet_ros.io.annotations.types import Annotation, AnnotationSet, FrameAnnotations, LabelSchema
from stdnet_ros.io.parsing import load_xml, locate_errors, parse_floats

_OTHER_SHAPES = "polygon", "point", "points", "line", "circle", "segm", "cubic_bezier"


def read_voc(path: Path, _schema: LabelSchema) -> AnnotationSet:
    """The image is named by `path`, because <filename> is often stale after a rename."""
    root, labels = load_xml(path, "annotation"), []
    with locate_errors(f"{path}, size"):
        sides = (root.findtext(f"size/{side}") or 0 for side in ("width", "height"))
        width, height = map(int, parse_floats(sides, 2))
    for number, entry in enumerate(root.findall("object"), 1):
        with locate_errors(location := f"{path}, object {number}"):
            attributes = {child.tag: child.text for child in entry} | {
                child.findtext("name", ""): child.findtext("value")
                for child in entry.iterfind("attributes/attribute")
            }
            box = _parse_box(entry, parse_floats([attributes.get("rotation") or 0], 1)[0])
            ignored = shapes.has_ignore_attribute(attributes)
            labels.append(Annotation(location, box, _get_text(entry, "name"), ignored))
    size = (width, height) if width and height else None
    return AnnotationSet([FrameAnnotations(str(path), labels, path.name, size=size)])


def _parse_box(entry: Element, degrees: float) -> list[float]:
    """Reads <bndbox>, or roLabelImg's <robndbox>, whose angle is in radians."""
    if entry.find("robndbox") is not None:
        x, y, width, height, angle = _parse_children(entry, "robndbox", "cx cy w h angle")
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return shapes.enclose_rotated(box, math.degrees(angle))
    if entry.find("bndbox") is None and (tags := [c.tag for c in entry if c.tag in _OTHER_SHAPES]):
        raise ValueError(f"the shape <{tags[0]}> needs a <bndbox>")
    x1, y1, x2, y2 = _parse_children(entry, "bndbox", "xmin ymin xmax ymax")
    return shapes.enclose_rotated((x1 - 1, y1 - 1, x2, y2), degrees)


def _parse_children(entry: Element, parent: str, tags: str) -> list[float]:
    texts = [_get_text(entry, f"{parent}/{tag}").replace(",", ".") for tag in tags.split()]
    return parse_floats(texts, len(texts))


def _get_text(entry: Element, tag: str) -> str:
    if not (text := entry.findtext(tag, "").strip()):
        raise ValueError(f"{tag} is missing")
    return text
