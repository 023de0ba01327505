from functools import partial

from stdnet_ros.cli import batch

add_arguments = partial(batch.add_output_arguments, tracking=False)
run = partial(batch.write_results, tracking=False)
