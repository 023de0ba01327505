import argparse
from pathlib import Path

from stdnet_ros.cli import flags
from stdnet_ros.training.config import TrainConfig, load_config
from stdnet_ros.training.data.dataset import load_training_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    data_help = "Labelled dataset; or the root directory of a recipe's `footage` globs."
    add("--data", type=Path, default=Path(), metavar="PATH", help=data_help)
    add("--val", type=Path, metavar="PATH", help="Validation labels, instead of the data's split.")
    add(
        "--out", type=Path, required=True, metavar="DIR", help="Run directory; a run in it resumes."
    )
    add("--recipe", metavar="YAML", help="Settings file, or the name of a shipped recipe.")
    add("--cache", type=Path, metavar="DIR", help="Frame cache directory. Default: OUT/cache.")
    workers_help = "Processes that render crops. Default: by device and core count."
    add("--workers", type=flags.make_bounded_type(int, 0, 1024), metavar="N", help=workers_help)
    precision_help = "Training precision. Default: mixed on a GPU and on a CPU with bf16."
    add(
        "--precision", choices=["auto", "bf16", "fp16", "fp32"], default="auto", help=precision_help
    )
    flags.add_overrides(parser, TrainConfig, start="--from")


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.recipe, flags.get_setting_values(arguments, TrainConfig))
    data = load_training_data(config, arguments.data, arguments.val)
    print(data, flush=True)
    # Imported late, so that --help and label errors do not wait for torch.
    from stdnet_ros.training.distributed import DistributedContext
    from stdnet_ros.training.train import train_model

    with DistributedContext(arguments.precision) as context:
        paths = arguments.out, arguments.cache
        metrics = train_model(config, data, context, *paths, arguments.workers)
    if metrics.get("ap50") is not None:
        print("validation: AP50 {ap50:.3f}, AP50:95 {ap:.3f}".format(**metrics))
    if context.rank == 0:
        print(f"bundle: {arguments.out / 'bundle'}")
