import argparse

from stdnet_ros.cli import batch, flags, print_warnings
from stdnet_ros.errors import StdnetError
from stdnet_ros.evaluation import active_learning
from stdnet_ros.evaluation.active_learning import FrameMiner, MiningSettings, write_pre_labels
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.io.results.writers import check_output_paths
from stdnet_ros.utils.atomic import stage_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    batch.add_arguments(parser, "New or empty directory for the frames and their COCO pre-labels.")
    flags.add_settings(parser, MiningSettings)


def run(arguments: argparse.Namespace) -> int:
    settings = MiningSettings(**flags.get_setting_values(arguments, MiningSettings))
    output_directory = arguments.out.resolve()
    if output_directory.exists() and any(output_directory.iterdir()):
        raise StdnetError(f"{arguments.out} is not empty; choose another --out")
    check_output_paths(arguments.inputs, output_directory, ["coco"])  # rejects duplicate names
    replay, failures, frames = batch.create_replay(arguments), dict[str, str](), []
    with stage_atomically(output_directory) as staging_directory:
        miner = FrameMiner(replay, settings, staging_directory / output_directory.name)
        for path, (mined_frames, warnings) in batch.process_inputs(arguments, miner, failures):
            print_warnings(path, warnings)
            frames += mined_frames
        if not frames:
            raise StdnetError("no frame was mined" if failures else "no frame is uncertain")
        write_pre_labels(miner.output_directory, frames, Bundle.open(arguments.model).classes)
    box_count = sum(len(frame.pre_labels) for frame in frames)
    labels_path = arguments.out / active_learning.ANNOTATIONS_PATH
    print(f"{labels_path}: {box_count} model-labelled boxes in {len(frames)} frames")
    return int(bool(failures))
