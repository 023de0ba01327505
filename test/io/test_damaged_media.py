"""Videos and frame directories that are deep, damaged or unusually named."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from stdnet_ros import StdnetError
from stdnet_ros.io.annotations.dataset import load_dataset, read_sample_images
from stdnet_ros.io.sources import open_media
from stdnet_ros.io.sources.paths import sort_names

FRAME_COUNT, RATE, KEY_FRAME_INTERVAL = 60, 20, 10
FORMATS = [
    ("mp4", "libx264"),
    ("mkv", "libx264"),
    ("ts", "libx264"),
    ("avi", "libx264"),
    ("avi", "mjpeg"),
    ("mkv", "mpeg2video"),
    ("mov", "mpeg4"),
]


def render_frame(number):
    """Returns noise below a bar whose length is 2 * `number` pixels."""
    image = np.random.default_rng(number).integers(100, 140, (48, 128), np.uint8)
    image[:16] = 255 * (np.arange(128) < 2 * number)
    return image


def read_number(frame):
    return round((frame.image[8].reshape(128, -1)[:, 0] > 128).sum() / 2)


def write_video(path, codec, ticks=range(FRAME_COUNT)):
    options = {"movflags": "+faststart"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(str(path), "w", container_options=options) as container:
        options = {"g": str(KEY_FRAME_INTERVAL), "threads": "1"}
        options |= {"x264-params": "scenecut=0:b-adapt=0:bframes=2"} if codec == "libx264" else {}
        stream = container.add_stream(codec, RATE, options)
        encoder = stream.codec_context
        encoder.width, encoder.height = 128, 48
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number, tick in enumerate(ticks, 1):
            frame = av.VideoFrame.from_ndarray(render_frame(number), format="gray")
            frame.pts, frame.time_base = tick, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def list_packet_spans(path):
    with av.open(str(path)) as container:
        return [(p.pos, p.pos + p.size) for p in container.demux(video=0) if p.size]


def erase_bytes(path, start, end):
    data = path.read_bytes()
    path.write_bytes(data[:start] + bytes(end - start) + data[end:])


def assert_true_numbers(frames):
    assert [frame.number for frame in frames] == list(map(read_number, frames))
    assert [f.stamp for f in frames] == pytest.approx([(f.number - 1) / RATE for f in frames])


@pytest.mark.parametrize(("suffix", "codec"), [*FORMATS, ("h264", "libx264"), ("flv", "libx264")])
def test_intact_video_is_not_partial(tmp_path, suffix, codec):
    source = open_media(write_video(tmp_path / f"clip.{suffix}", codec))
    frames = list(source)
    assert list(map(read_number, frames)) == [frame.number for frame in frames]
    assert np.diff([frame.stamp for frame in frames]) == pytest.approx(1 / source.frame_rate)
    assert (len(frames), source.frame_count, source.warnings) == (FRAME_COUNT, FRAME_COUNT, [])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_variable_frame_rate_is_not_damage(tmp_path, suffix):
    ticks = [index + 7 * (index // 13) for index in range(FRAME_COUNT)]
    source = open_media(write_video(tmp_path / f"clip.{suffix}", "libx264", ticks))
    assert [(f.number, round(f.stamp * RATE)) for f in source] == list(enumerate(ticks, 1))
    assert not source.is_partial


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_truncated_video_gives_its_readable_frames(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"clip.{suffix}", codec)
    start, end = list_packet_spans(path)[30]
    path.write_bytes(path.read_bytes()[: (start + end) // 2])
    frames = list(source := open_media(path))
    assert_true_numbers(frames[:30])
    assert 30 <= len(frames) <= 31
    assert source.is_partial
    assert "only part of the video" in source.warnings[0]


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
@pytest.mark.parametrize(("first", "last"), [(23, 23), (22, 26), (10, 19)])
def test_frames_after_damage_keep_their_numbers(tmp_path, suffix, codec, first, last):
    path = write_video(tmp_path / f"clip.{suffix}", codec)
    spans = list_packet_spans(path)
    start, end = spans[first][0], spans[last + 1][0] if suffix == "ts" else spans[last][1]
    erase_bytes(path, start, end)
    frames = list(source := open_media(path))
    assert_true_numbers(frames[:8] + frames[-20:])  # the others may lack their reference frame
    assert frames[-1].number == FRAME_COUNT > len(frames)
    assert source.is_partial


def test_damaged_first_key_frame_keeps_numbers(tmp_path):
    path = write_video(tmp_path / "clip.mp4", "libx264")
    erase_bytes(path, *list_packet_spans(path)[0])
    assert_true_numbers(frames := list(open_media(path))[-50:])
    assert frames[0].number == KEY_FRAME_INTERVAL + 1


@pytest.mark.parametrize("stated_count", [20, 500])
def test_header_frame_count_is_not_trusted(tmp_path, stated_count):
    data = bytearray(write_video(tmp_path / "clip.avi", "mjpeg").read_bytes())
    offset = data.index(b"strh") + 40  # dwLength
    data[offset : offset + 4] = stated_count.to_bytes(4, "little")
    (tmp_path / "clip.avi").write_bytes(data)
    (tmp_path / "clip.txt").write_text(f"{FRAME_COUNT},1,5,5,4,4\n")
    source = open_media(tmp_path / "clip.avi")
    assert len(list(source)) == source.frame_count == FRAME_COUNT
    assert f"the header states {stated_count} frames" in source.warnings[0]
    assert len(load_dataset(tmp_path)[0].samples) == FRAME_COUNT


def test_damaged_video_is_trained_on_and_evaluated(run_cli, tmp_path, caplog):
    path = write_video(tmp_path / "clip.mov", "mjpeg")
    erase_bytes(path, *list_packet_spans(path)[6])
    rows = "".join(f"{n},1,{n},5,4,4\n" for n in range(1, FRAME_COUNT + 1))
    (tmp_path / "clip.txt").write_text(rows)
    samples = [sample for sample, _ in read_sample_images(load_dataset(tmp_path)[0].samples)]
    assert {*range(1, FRAME_COUNT + 1)} - {sample.frame_number for sample in samples} == {7}
    assert "1 frames are lost, first 7" in caplog.text
    result = run_cli("eval", path, "--detections", "clip.txt", "--out", "out")
    assert "centre_ap 1.000" in result.stdout
    assert '"partial": true' in (tmp_path / "out/metrics.json").read_text()


@pytest.mark.parametrize(
    ("pixel_format", "tolerance"),
    [("gray16le", 0), ("gray12le", 16), ("gbrp16le", 0), ("yuv444p16le", 40), ("yuv420p10le", 100)],
)
def test_deep_video_keeps_its_counts(tmp_path, pixel_format, tolerance):
    counts = np.arange(7000, 7000 + 32 * 32, dtype=np.uint16).reshape(32, 32)
    with av.open(str(tmp_path / "thermal.mkv"), "w") as container:
        stream = container.add_stream("ffv1", RATE)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 32, 32, pixel_format
        frame = av.VideoFrame.from_ndarray(counts, format="gray16le")
        container.mux([*stream.encode(frame), *stream.encode()])
    (frame,) = open_media(tmp_path / "thermal.mkv")
    assert frame.image.dtype == np.uint16
    assert np.abs(np.atleast_3d(frame.image) - counts[..., None].astype(int)).max() <= tolerance


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_damaged_frame_directory_keeps_numbers(tmp_path, suffix):
    paths = {number: tmp_path / f"clip/{number:04}.{suffix}" for number in range(1, 11)}
    (tmp_path / "clip").mkdir()
    for number, path in paths.items():
        cv2.imwrite(str(path), render_frame(number))
    paths[3].unlink()
    paths[6].write_bytes(paths[6].read_bytes()[:1000])
    paths[10].write_bytes(b"")
    (tmp_path / "clip.txt").write_text("".join(f"{n},1,5,5,4,4\n" for n in paths))
    assert_true_numbers(frames := list(source := open_media(tmp_path / "clip", RATE)))
    assert [frame.number for frame in frames] == [1, 2, 4, 5, 7, 8, 9]
    assert source.is_partial
    assert "first frame 3" in source.warnings[0]
    assert "2 frames are unreadable, first frame 6" in source.warnings[1]
    samples = load_dataset(tmp_path)[0].samples
    assert [sample.frame_number for sample in samples] == [frame.number for frame in frames]


def test_directory_without_a_readable_frame_is_an_error(tmp_path):
    (tmp_path / "1.png").touch()
    with pytest.raises(StdnetError, match=r"1\.png: .* not a readable image"):
        list(open_media(tmp_path))


@pytest.mark.parametrize(
    "names",
    [
        "99.95 100 100.05 100.1 100.15 100.2",
        "cam2_9.966 cam2_10.0 cam2_10.033 cam2_10.1",
        "t0,5s t0,75s t1s",
        "1.050 1.100 1.950",
        "clip1.2 clip1.9 clip1.10 clip1.11",
        "a9_b10 a10_b2 a10_b11",
    ],
)
def test_names_are_sorted_by_value(names):
    expected = [f"{name}.png" for name in names.split()]
    assert sort_names(reversed(expected)) == sort_names(sorted(expected)) == expected
