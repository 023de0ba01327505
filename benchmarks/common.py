"""Helpers that the benchmarks share. They import nothing that would delay a timed start-up."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, each row as soon as `rows` yields it."""

    def print_row(cells: Sequence[object]) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    print_row(header)
    print("|---" * len(header) + "|")
    for row in rows:
        print_row(row)
    print()


def make_ping_pong(frames: list) -> list:
    """Returns `frames` forward and then backward, so that a loop over them has no jump."""
    return frames + frames[-2:0:-1]
