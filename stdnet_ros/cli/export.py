import argparse
from pathlib import Path

from stdnet_ros.cli import flags
from stdnet_ros.core.image import parse_size
from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.bundle import CARD, Bundle
from stdnet_ros.inference.detector import Detector, DetectorSettings
from stdnet_ros.inference.precision import build_gpu_graphs
from stdnet_ros.utils.atomic import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_size(parser)
    parser.add_argument(
        "--target",
        choices=["cpu", "tensorrt"],
        help="Runtime to export the graphs for. Default: tensorrt with --build, otherwise cpu.",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="Directory for the ONNX files.")
    parser.add_argument(
        "--build", action="store_true", help="Build and test the TensorRT engines on this GPU."
    )
    flags.add_settings(parser, DetectorSettings, "precision", "regions", "engine_cache")


def run(arguments: argparse.Namespace) -> None:
    values, size = flags.get_setting_values(arguments, DetectorSettings), parse_size(arguments.size)
    settings, directory = DetectorSettings(**values), arguments.out
    for_cpu = (arguments.target == "cpu") if arguments.target else not arguments.build
    if not (directory or arguments.build):
        raise StdnetError("give --out DIR, --build or both")
    if for_cpu and (arguments.build or settings.precision == "int8"):
        raise StdnetError("--build and --precision int8 are for --target tensorrt")
    if directory:
        if (directory / CARD).exists():
            raise StdnetError(f"{directory} contains a bundle; choose another --out")
        bundle = Bundle.open(settings.model)
        regions = settings.regions or bundle.config.geometry.regions
        precision = "fp32" if for_cpu else settings.precision  # fp32 graphs suit any runtime
        for name, graph in build_gpu_graphs(bundle, *size, regions, precision).items():
            with write_atomically(directory / name) as temporary_path:
                temporary_path.write_bytes(graph.SerializeToString())
            print(directory / name)
    if arguments.build:
        detector = Detector(**values, backend="tensorrt")
        detector.prepare(*size)
        print(f"ready for {size[0]}x{size[1]}: {detector}")
