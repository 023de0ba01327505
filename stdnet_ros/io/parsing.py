"""Reads text, JSON and XML files, and adds the file and row to parse errors."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from stdnet_ros.errors import StdnetError, format_error

MAX_BYTES, MAX_JSON_BYTES = 2 * 10**8, 10**9  # the JSON of the COCO data set has about 500 MB
_PARSE_ERRORS = AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError


@contextmanager
def locate_errors(location: Path | str, *other_errors: type[Exception]) -> Iterator[None]:
    """Converts a parse error in the block to a `StdnetError` that starts with `location`."""
    try:
        yield
    except KeyError as error:
        raise StdnetError(f"{location}: {error} is missing") from error
    except _PARSE_ERRORS + other_errors as error:
        raise StdnetError(f"{location}: {format_error(error)}") from error


def read_bytes(path: Path) -> bytes:
    limit = MAX_JSON_BYTES if path.suffix.lower() == ".json" else MAX_BYTES
    if (size := path.stat().st_size) > limit:
        raise StdnetError(f"{path}: the file has {size // 10**6} MB; the limit is {limit // 10**6}")
    return path.read_bytes()


def is_blank_file(path: Path) -> bool:
    """Whether the file has nothing but white space and a byte order mark."""
    return path.stat().st_size < 2**10 and not path.read_bytes().strip(b"\xef\xbb\xbf \t\r\n")


def load_json(path: Path) -> Any:
    data = read_bytes(path)
    with locate_errors(f"{path}: not JSON"):
        return json.loads(data)


def load_xml(path: Path, root_tag: str) -> ElementTree.Element:
    data = read_bytes(path)
    with locate_errors(f"{path}: not XML", ElementTree.ParseError):
        root = ElementTree.fromstring(data.lstrip())
    if root.tag != root_tag:
        raise StdnetError(f"{path}: the root element must be <{root_tag}>, not <{root.tag}>")
    return root


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yields the location and the stripped text of each line that is not blank."""
    data = read_bytes(path)
    with locate_errors(f"{path}: not UTF-8 text"):
        lines = map(str.strip, data.decode("utf-8-sig").splitlines())
    return ((f"{path}, row {number}", line) for number, line in enumerate(lines, 1) if line)


def read_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields the location and the fields of each row of a delimited file, except comments."""
    for location, line in read_lines(path):
        if line.startswith(("#", "sep=")):
            continue
        with locate_errors(location, csv.Error):
            fields = _split_fields(line.rstrip(",; \t"))
            if len(fields) == 1 and line[0] == '"':  # a spreadsheet's row in a single cell
                fields = _split_fields(fields[0])
        if any(fields) and not fields[0].startswith(("#", "sep=")):
            yield location, fields


def _split_fields(line: str) -> list[str]:
    """Splits at semicolons, tabs, commas or else spaces. A quoted field stays whole."""
    unquoted = re.sub('"[^"]*"', "_", line)
    delimiter = next((mark for mark in ";\t," if unquoted.count(mark) > 1), " ")
    if re.fullmatch(r"\d+(\s+-?\d+(,\d+)?)+", line):  # any comma is a decimal mark
        delimiter = " "
    if delimiter == " ":
        line = " ".join(line.split())
        if line[:1].isdigit() and '"' not in line:  # words between numbers are one name
            line = re.sub(r"(?<= )[^\W\d]\S*( [^\W\d]\S*)+", r'"\g<0>"', line)
    texts = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    fields = [field for text in texts for field in _normalize_number(text.strip(), delimiter)]
    is_aligned = delimiter == "\t" and "" in fields[:6]  # by several tabs between two fields
    return [text for text in fields if text] if is_aligned else fields


def _normalize_number(text: str, delimiter: str) -> list[str]:
    """Removes digit grouping and decimal commas. Tabs and spaces may both separate numbers."""
    is_plain = "," not in text and len(text.split()) < 2
    if is_plain or not re.fullmatch(r"[-+\d.,\s]+([eE][-+]?\d+)?", text):
        return [text]
    if delimiter == "," and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{text!r} is ambiguous; save it with a decimal point and no grouping")
    if grouped := re.fullmatch(r"-?\d{1,3}([.,\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", text):
        is_grouping = grouped[3] or grouped[1].isspace()
        text = text.replace(grouped[1], "") if is_grouping else text
    text = text.replace(",", ".")
    return text.split() if delimiter == "\t" else [text]


def is_header(fields: list[str]) -> bool:
    return all(re.match(r"<?[^\W\d]", text) and text.lower() != "nan" for text in fields if text)


def parse_floats(values: Iterable[Any], count: int) -> list[float]:
    """Raises `ValueError` unless `values` are exactly `count` finite numbers."""
    numbers = [float(value) for value in values]
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise ValueError(f"expected {count} finite numbers")
    return numbers
