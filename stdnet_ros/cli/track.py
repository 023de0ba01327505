from functools import partial

from stdnet_ros.cli import batch

add_arguments = partial(batch.add_output_arguments, tracking=True)
run = partial(batch.write_results, tracking=True)
