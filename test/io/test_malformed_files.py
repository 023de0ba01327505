"""Fuzzes the parsers: any input gives a valid result or a `StdnetError`."""

import json
from contextlib import suppress
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stdnet_ros import StdnetError
from stdnet_ros.core.encodings import ENCODINGS, decode_compressed, decode_raw
from stdnet_ros.core.image import LumaConverter, check_image
from stdnet_ros.io.annotations.coco import read_coco
from stdnet_ros.io.annotations.cvat import read_cvat
from stdnet_ros.io.annotations.mot import read_mot
from stdnet_ros.io.annotations.types import BoxValidator, LabelSchema
from stdnet_ros.io.annotations.voc import read_voc
from stdnet_ros.io.annotations.yolo import read_data_yaml, read_yolo

FRAGMENTS = [
    b"",
    b"nan",
    b"-1",
    b"1e999",
    b"9" * 400,
    b"null",
    b"[]",
    b"{}",
    b'"',
    b",",
    b"\n",
    b"\xff",
]


@st.composite
def corrupt_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 6))] = draw(
            st.sampled_from(FRAGMENTS) | st.binary(max_size=4)
        )
    return bytes(data)


BOX = '<box frame="0" label="a" xtl="1" ytl="2" xbr="5" ybr="6"/>'
SAMPLES = {
    "mot": (
        lambda path: read_mot(path, LabelSchema()).frames,
        "frame,id,x,y,w,h\n1,2,3,4,5,6,1,1,1\n",
    ),
    "yolo": (lambda path: read_yolo(path, LabelSchema({0: "a"})).frames, "0 0.5 0.5 0.2 0.2\n"),
    "data.yaml": (lambda path: read_data_yaml(path) and [], "train: a\nnames: {0: a, 1: b}\n"),
    "coco": (
        lambda path: read_coco(path, LabelSchema()).frames,
        json.dumps(
            {
                "images": [{"id": 1, "file_name": "a", "width": 64, "height": 48}],
                "categories": [{"id": 1, "name": "a"}],
                "annotations": [
                    {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}
                ],
            }
        ),
    ),
    "voc": (
        lambda path: read_voc(path, LabelSchema()).frames,
        "<annotation><size><width>64</width><height>48</height></size><object><name>a</name><bndbox>"
        "<xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>6</ymax></bndbox></object></annotation>",
    ),
    "cvat": (
        lambda path: read_cvat(path, LabelSchema()).frames,
        f'<annotations><image id="0" width="64" height="48">{BOX}</image>'
        f'<track id="0" label="a">{BOX}</track></annotations>',
    ),
}


@pytest.mark.parametrize("label_format", SAMPLES)
@settings(max_examples=250)
@given(st.data())
def test_corrupt_label_file_is_valid_or_rejected(tmp_path_factory, label_format, data):
    (read, sample), path = (
        SAMPLES[label_format],
        tmp_path_factory.mktemp("fuzzed") / label_format,
    )
    path.write_bytes(data.draw(corrupt_bytes(sample.encode()) | st.binary()))
    with suppress(StdnetError):
        for frame in read(path):
            boxes = frame.to_ground_truth((64, 48), BoxValidator(box_count=1000)).boxes
            assert ((boxes >= 0) & (boxes <= 64)).all() & (boxes[:, 2:] > boxes[:, :2]).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".pgm"])
@given(st.data())
def test_corrupt_compressed_image_is_valid_or_rejected(suffix, data):
    sample = cv2.imencode(suffix, np.arange(48, dtype=np.uint8).reshape(6, 8))[1].tobytes()
    with suppress(StdnetError):
        image = decode_compressed(data.draw(corrupt_bytes(sample)))
        assert LumaConverter()(image).shape == image.shape[:2]


@settings(max_examples=400)
@given(
    st.sampled_from(list(ENCODINGS)), *[st.integers(0, 5)] * 2, st.integers(-1, 2), st.booleans()
)
def test_raw_image_is_valid_or_rejected(encoding, width, height, padding, colour):
    layout = ENCODINGS[encoding]
    step, rows = (
        max(width * layout.depth * layout.channels + padding, 0),
        height + layout.planar * -(-height // 2),
    )
    fields = {"width": width, "height": height, "step": step, "is_bigendian": colour}
    try:
        image = decode_raw(
            SimpleNamespace(encoding=encoding, data=bytes(step * rows), **fields), colour
        )
    except StdnetError:
        assert padding < 0 or min(width, height) < 3
    else:
        check_image(image)
        assert LumaConverter()(image).shape == (height, width)
