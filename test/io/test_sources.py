import cv2
import numpy as np
import pytest

from stdnet_ros import StdnetError
from stdnet_ros.io.annotations.mot import format_result_row, read_boxes
from stdnet_ros.io.sources import open_media
from stdnet_ros.io.video_writer import open_video_writer
from stdnet_ros.io.visualization import BoxOverlay, draw_overlays
from stdnet_ros.utils.atomic import write_atomically


@pytest.mark.parametrize(
    "text",
    [
        "2,1,11.5,21,4,3,1,3,1\n",
        "\ufeffFrame,ID,Left,Top,Width,Height\r\n\r\n2, 1, 11.5, 21, 4, 3\r\n,,,,,\r\n",
        "class,h,w,bb_top,bb_left,Track_ID,frame\nbird,3,4,21,11.5,1,2\n",
        "Frame number,Track ID,Box left,Box top,Box width,Box height\n2,1,11.5,21,4,3\n",
        "2;1;11,5;21;4;3;1\n",
        "2\t1\t11.5\t21\t4\t3\n",
        '# labels\n"2.0" "1" "11.5" "21" "4" "3"',
    ],
)
def test_mot_text_variants_are_parsed(tmp_path, text):
    (path := tmp_path / "labels.txt").write_text(text, encoding="utf-8")
    labels = read_boxes(path)
    assert labels[2].tolist() == [[10.5, 20, 14.5, 23]]
    assert labels[1].shape == (0, 4)


@pytest.mark.parametrize("row", ["1,1,5,5", "0,1,5,5,4,4", "1,1,nan,5,4,4", "1,1,5,5,-4,4"])
def test_invalid_mot_row_is_named_in_error(tmp_path, row):
    (path := tmp_path / "labels.txt").write_text(f"1,1,5,5,4,4\n{row}\n")
    with pytest.raises(StdnetError, match="row 2"):
        read_boxes(path)


def test_mot_result_rows_are_one_based():
    assert (
        format_result_row(1, -1, np.array([0.0, 2, 4, 5]), 0.5)
        == "1,-1,1.00,3.00,4.00,3.00,0.500000,-1,-1,-1\n"
    )


def test_frame_directory_is_sorted_numerically(tmp_path):
    for intensity, name in enumerate(["f2.png", "F9.PNG", "f10.bmp"]):
        cv2.imwrite(str(tmp_path / name), np.full((4, 4), intensity, np.uint8))
    (tmp_path / "._f1.png").write_text("a resource fork")
    (tmp_path / "notes.txt").write_text("not a frame")
    assert [(frame.stamp, frame.image[0, 0]) for frame in open_media(tmp_path, 10)] == [
        (0, 0),
        (0.1, 1),
        (0.2, 2),
    ]


def test_odd_sized_video_round_trips_with_stamps(tmp_path):
    with open_video_writer(tmp_path / "a.mp4", 25) as write:
        for intensity in range(0, 200, 40):
            write(np.full((33, 51, 3), intensity, np.uint8))
    frames = list(open_media(tmp_path / "a.mp4").read_frames(every=2))
    assert [frame.number for frame in frames] == [1, 3, 5]
    assert [frame.stamp for frame in frames] == pytest.approx([0, 0.08, 0.16])
    assert [frame.image.mean() for frame in frames] == pytest.approx([0, 80, 160], abs=3)


def test_interrupted_write_keeps_existing_file(tmp_path):
    (path := tmp_path / "result.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result.txt", "old")]


def test_inset_magnifies_target():
    image = np.full((200, 640), 200, np.uint8)
    image[100:104, 300:304] = 0
    canvas = draw_overlays(image, [BoxOverlay(1, np.array([300.0, 100, 304, 104]), 0.9)])
    assert canvas.shape == (280, 640, 3)
    assert (canvas[235:245, 35:45] == 0).all()
