"""The kernels' C structs as NumPy dtypes."""

from typing import Any

import numpy as np


def _declare_ints(names: str) -> list[tuple[str, str]]:
    return [(name, "i4") for name in names.split()]


LEVEL_MAPS = np.dtype(
    [
        ("features", "u8"),
        ("logits", "u8"),
        *_declare_ints("rows columns top left map_rows map_columns"),
    ]
)
PEAK = np.dtype([("logit", "f4"), ("cell_index", "i4")])
PEAK_COUNTERS = np.dtype(
    [*_declare_ints("peak_count strong_count prefiltered_count"), ("histogram", "i4", 256)]
)
INPUT_LAYOUT = np.dtype(_declare_ints("width height left top input_width input_height"))
ALIGNMENT = np.dtype([("slot", "i4"), ("valid_region", "i4", 4), ("to_frame", "f4", (3, 3))])


def create_struct(dtype: np.dtype, **fields: Any) -> np.ndarray:
    """Returns one record of `dtype`. Every field must be given by name."""
    return np.array(tuple(fields[name] for name in dtype.names or ()), dtype)
