"""Column-oriented storage, so that each tracking step is vectorised over all tracks."""

from typing import Any, TypeVar

import numpy as np

TableT = TypeVar("TableT", bound="Table")


class Table:
    """Base of dataclasses whose fields are arrays, or other tables, with one row per track."""

    def take(self: TableT, rows: np.ndarray, axis: int = 0) -> TableT:
        """Returns a copy of the rows at the indices `rows`, like `ndarray.take`."""
        return type(self)(*[column.take(rows, axis) for column in vars(self).values()])

    def append_rows(self, other: "Table") -> None:
        for name, column in vars(self).items():
            if isinstance(column, Table):
                column.append_rows(getattr(other, name))
            else:
                setattr(self, name, np.concatenate([column, getattr(other, name)]))

    def copy_rows(self, source: "Table", rows: Any) -> None:
        """Overwrites `rows`, an index or a mask, with the same rows of `source`."""
        for name, column in vars(self).items():
            column[rows] = getattr(source, name)[rows]
