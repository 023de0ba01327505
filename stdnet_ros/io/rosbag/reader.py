"""Reads a bag of one or more storage files."""

import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import Any

import yaml
import zstandard

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.parsing import locate_errors
from stdnet_ros.io.rosbag import legacy
from stdnet_ros.io.rosbag.storage import Record, StorageFile
from stdnet_ros.io.rosbag.typestore import get_ros2_typestore
from stdnet_ros.io.sources.paths import list_bag_files

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_MESSAGE_BYTES = 2**29  # the largest frame in 16-bit BGRA


class BagReader:
    """Works without metadata.yaml, which a recorder does not write if it loses power."""

    def __init__(self, path: Path) -> None:
        self.path, stack = path, ExitStack()
        weakref.finalize(self, stack.close)
        self._files = [StorageFile(file, stack) for file in list_bag_files(path)]
        self._missing_names = _read_listed_names(path) - {file.name for file in self._files}
        self.topics = dict(item for file in self._files for item in file.topics.items())
        self.message_counts = sum((file.message_counts for file in self._files), Counter[str]())
        self._ros1_topics = {topic for file in self._files for topic in file.ros1_topics}
        if not self.topics and self.read_error:
            raise StdnetError(f"{path}: not a readable bag: {self.read_error}")

    @property
    def read_error(self) -> str:
        """Why part of the bag is unreadable, or "" if no error has occurred."""
        causes = [f"{name} is missing" for name in sorted(self._missing_names)]
        return "; ".join(causes + [file.read_error for file in self._files if file.read_error])

    def find_topics(self, types: Collection[str]) -> list[str]:
        """Returns the non-empty topics of these message types."""
        return sorted(topic for topic in self.message_counts if self.topics[topic] in types)

    def select_topic(self, requested: str, candidates: list[str], role: str, flag: str) -> str:
        """Returns the `requested` topic, or the only candidate. Errors name `role` and `flag`."""
        matches = [name for name in candidates if name.lstrip("/") == requested.lstrip("/")]
        if len(matches := matches if requested else candidates) == 1:
            return matches[0]
        if candidates:
            cause = f"there are several {role} topics"
            cause = f"{requested} is not a {role} topic" if requested else cause
            choices = ", ".join(candidates)
            raise StdnetError(f"{self.path}: {cause}; choose one with {flag}: {choices}")
        topics = [f"{n} ({self.topics[n]}, {self.message_counts[n]})" for n in sorted(self.topics)]
        causes = "; ".join(filter(None, [f"it has {', '.join(topics) or 'none'}", self.read_error]))
        raise StdnetError(f"{self.path}: there is no {role} topic for {flag}; {causes}")

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        for file in self._files:
            yield from file.read_records(topics)

    def decode_message(self, topic: str, payload: bytes) -> Any:
        type_name = self.topics[topic]
        # The generated deserializers can raise any exception on corrupt data.
        with locate_errors(f"a message on {topic} is not a valid {type_name}", Exception):
            if topic in self._ros1_topics:
                return legacy.decode_ros1(payload, type_name)
            if payload[:4] == _ZSTD_MAGIC:
                stream = zstandard.ZstdDecompressor().stream_reader(payload)
                payload = stream.read(_MAX_MESSAGE_BYTES)
            try:
                return get_ros2_typestore().deserialize_cdr(payload, type_name)
            except Exception:  # a Foxy bag stores no definitions that would name its version
                if type_name != legacy.DETECTIONS_TYPE:
                    raise
                return legacy.decode_foxy_detections(payload)

    def read_messages(self, topic: str) -> Iterator[tuple[int, Any]]:
        """Yields the log time in nanoseconds and the decoded message of each record."""
        with locate_errors(self.path):
            for _, log_time_ns, payload in self.read_records([topic]):
                yield log_time_ns, self.decode_message(topic, payload)


def _read_listed_names(path: Path) -> set[str]:
    """Returns the storage file names in the bag's metadata, if that is readable."""
    try:
        info = yaml.safe_load((path / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        return {PurePath(name).name for name in info["relative_file_paths"]}
    except (OSError, KeyError, TypeError, yaml.YAMLError):
        return set()
