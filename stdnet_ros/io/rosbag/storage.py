"""Reads one storage file of a bag, even if it is truncated, and never modifies it."""

import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import zstandard
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from rosbags.rosbag1 import Reader as Ros1Reader
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

from stdnet_ros.errors import StdnetError, format_error

Record = tuple[str, int, bytes]  # topic, log time in nanoseconds, payload


class StorageFile:
    """Stays open until `stack` closes. `read_error` says why part of it is unreadable."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.name, self.read_error, self._is_ros1 = path.name, "", path.suffix.lower() == ".bag"
        if path.suffix.lower() == ".zstd":
            path = self._decompress_file(path, stack)
        self._path, self._is_sqlite = path, path.suffix.lower() == ".db3"
        journal = path.with_name(f"{path.name}-wal")
        if journal.exists() and journal.stat().st_size:  # a checkpoint modifies the file: copy it
            self._path = Path(shutil.copy(path, _create_temporary_directory(stack)))
            shutil.copy(journal, self._path.parent)
            with suppress(sqlite3.Error), closing(sqlite3.connect(self._path)) as database:
                database.execute("PRAGMA wal_checkpoint")
            self.read_error = f"{self.name} was not closed"
        self.topics: dict[str, str] = {}  # the type name of each
        self.message_counts, self.ros1_topics = Counter[str](), set[str]()
        try:
            self._reader = self._open(stack)
            for connection in self._reader.connections:
                self.topics[connection.topic] = connection.msgtype
                self.message_counts[connection.topic] += connection.msgcount
            self.ros1_topics.update(self.topics if self._is_ros1 else ())
        except Exception as error:  # the readers' errors have no common base class
            if self._is_ros1:
                cause = f"{format_error(error)} If it is truncated, run `rosbag reindex` on a copy"
                raise StdnetError(f"{path}: not a readable ROS 1 bag: {cause}") from error
            self._reader, earlier_error = None, self.read_error
            self._record_error(error)
            with suppress(Exception):
                self.message_counts.update(topic for topic, _, _ in self._scan_records())
                if not self._is_sqlite:  # rosbags rejects intact files that rosbag2 did not write
                    self.read_error = earlier_error

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        if self._reader is None:
            with suppress(Exception):  # which the first scan recorded
                yield from (record for record in self._scan_records() if record[0] in topics)
        elif connections := [entry for entry in self._reader.connections if entry.topic in topics]:
            try:
                for connection, log_time_ns, payload in self._reader.messages(connections):
                    yield connection.topic, log_time_ns, payload
            except Exception as error:
                self._record_error(error)

    def _record_error(self, error: Exception) -> None:
        self.read_error = f"{self.name} is damaged: {format_error(error)}"

    def _open(self, stack: ExitStack) -> Any:
        reader: Any
        if self._is_sqlite:  # this reader puts the path into a URI without quoting it
            reader = Sqlite3Reader(Path(quote(str(self._path.absolute()))))
        else:
            reader = (Ros1Reader if self._is_ros1 else McapReader)(self._path)
        reader.open()
        return stack.enter_context(closing(reader))

    def _decompress_file(self, path: Path, stack: ExitStack) -> Path:
        output_path = _create_temporary_directory(stack) / path.stem
        with path.open("rb") as source, output_path.open("wb") as destination:
            try:
                zstandard.ZstdDecompressor().copy_stream(source, destination)
            except zstandard.ZstdError as error:
                self._record_error(error)
        return output_path

    def _scan_records(self) -> Iterator[Record]:
        """Reads without the index, and registers each topic."""
        if self._is_sqlite:
            return _scan_sqlite(self._path, self.topics)
        return _scan_mcap(self._path, self.topics, self.ros1_topics)


def _create_temporary_directory(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stdnet_")))


def _scan_mcap(path: Path, types: dict[str, str], ros1_topics: set[str]) -> Iterator[Record]:
    schemas, channels = {}, {}
    with path.open("rb") as file:
        for record in StreamReader(file, validate_crcs=True).records:
            if isinstance(record, Schema):
                schemas[record.id] = record.name
            elif isinstance(record, Channel):
                channels[record.id] = record.topic
                name, encoding = schemas.get(record.schema_id, ""), record.message_encoding
                name = name.replace("/", "/msg/") if name.count("/") == 1 else name
                types[record.topic] = (
                    name if encoding in ("cdr", "ros1") else f"{name} as {encoding}"
                )
                ros1_topics.update([record.topic] if encoding == "ros1" else ())
            elif isinstance(record, Message):
                yield channels[record.channel_id], record.log_time, record.data


def _scan_sqlite(path: Path, types: dict[str, str]) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # otherwise a truncated file is rejected
        types.update(database.execute("SELECT name, type FROM topics"))
        names = dict(database.execute("SELECT id, name FROM topics"))
        rows = database.execute("SELECT topic_id, timestamp, data FROM messages")
        yield from ((names[topic_id], log_time_ns, data) for topic_id, log_time_ns, data in rows)
