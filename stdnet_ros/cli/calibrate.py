import argparse
from pathlib import Path

from tqdm import tqdm

from stdnet_ros.cli import flags, print_warnings
from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.calibration import align_frames
from stdnet_ros.inference.detector import DetectorSettings
from stdnet_ros.inference.quantization import quantize_bundle
from stdnet_ros.io.inputs import open_input
from stdnet_ros.io.sources import InputSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_inputs(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="Empty directory for the new bundle."
    )
    flags.add_settings(parser, InputSettings, "fps", "topic")
    flags.add_settings(parser, DetectorSettings, "model")


def run(arguments: argparse.Namespace) -> None:
    bundle, directory = Bundle.open(arguments.model), arguments.out
    if directory.exists() and any(directory.iterdir()):
        raise StdnetError(f"{directory} is not empty; choose another --out")
    settings = InputSettings(**flags.get_setting_values(arguments, InputSettings))
    sources = [open_input(path, settings, bundle.uses_colour) for path in arguments.inputs]
    offset_s = bundle.config.input.reference_offset_s
    frames = (
        (frame.image, frame.stamp)
        for source in sources
        for frame in source.read_frames(every=max(1, round(offset_s * source.frame_rate)))
    )
    samples = align_frames(bundle, tqdm(frames, "calibrating", disable=None, leave=False))
    quantize_bundle(bundle, samples, directory)
    for source in sources:
        print_warnings(source.path, source.warnings)
    print(f"{directory}: use it as the model, with precision int8")
