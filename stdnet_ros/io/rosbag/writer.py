"""Writes a ROS 2 bag atomically."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.rosbag.typestore import get_ros2_typestore
from stdnet_ros.utils.atomic import stage_atomically

_MARKER = "written_by_stdnet_ros"  # the metadata key of a bag that may be replaced
_BAG_VERSION: Final = 8  # Humble misreads the QoS profiles of version 9
_INFINITE = interfaces.QosTime(9223372036, 854775807)
_LATCHED_QOS = interfaces.Qos(
    history=interfaces.QosHistory.KEEP_LAST,
    depth=1,
    reliability=interfaces.QosReliability.RELIABLE,
    durability=interfaces.QosDurability.TRANSIENT_LOCAL,
    deadline=_INFINITE,
    lifespan=_INFINITE,
    liveliness=interfaces.QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_INFINITE,
    avoid_ros_namespace_conventions=False,
)


@contextmanager
def open_bag_writer(path: Path) -> Iterator[Callable[[str, int, Any], None]]:
    """Yields `write(topic, log_time_ns, message)`.

    A .mcap path gives one file, for Foxglove and Jazzy; any other a sqlite3 bag, for Humble too.
    """
    is_mcap, typestore, connections = path.suffix == ".mcap", get_ros2_typestore(), {}
    if not is_mcap and re.search("[?#%]", str(path.parent)):  # rosbags does not quote its URI
        raise StdnetError(f"{path.parent}: the path of a bag's directory cannot contain ?, # or %")
    if path.exists() and not is_replaceable_bag(path):
        raise StdnetError(f"{path} was not written by stdnet; choose another --out")
    with stage_atomically(path) as staging:
        plugin = StoragePlugin.MCAP if is_mcap else StoragePlugin.SQLITE3
        directory = staging / "inner" / re.sub(r"[^\w.-]", "_", path.stem)
        writer = Writer(directory, version=_BAG_VERSION, storage_plugin=plugin)
        writer.set_custom_data(_MARKER, "1")

        def write(topic: str, log_time_ns: int, message: Any) -> None:
            name = message.__msgtype__
            if topic not in connections:
                qos = [_LATCHED_QOS] if topic.endswith(("/label_info", "/vision_info")) else []
                connections[topic] = writer.add_connection(
                    topic, name, typestore=typestore, offered_qos_profiles=qos
                )
            writer.write(connections[topic], log_time_ns, typestore.serialize_cdr(message, name))

        with writer:
            yield write
        (directory / f"{directory.name}.mcap" if is_mcap else directory).rename(staging / path.name)


def is_replaceable_bag(path: Path) -> bool:
    """Whether `open_bag_writer` wrote the bag. MCAP stores its metadata at the end of the file."""
    path = path / "metadata.yaml" if path.is_dir() else path
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2**22, 0))
        return _MARKER.encode() in file.read()
