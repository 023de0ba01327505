"""Groups mined patches by what they can be used for, and samples from each group."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from stdnet_ros.training.verifier.mining import Content, MinedPatch

_NEGATIVE_SOURCE_WEIGHT = 2.0  # footage without aircraft has the more varied ground


class PatchPools:
    """A patch's probability grows with its source's share and with the detector's score."""

    def __init__(self, sources: Sequence[tuple[float, Sequence[MinedPatch]]]) -> None:
        pools: dict[str, list[tuple[MinedPatch, float]]] = defaultdict(list)
        for share, patches in sources:
            groups = defaultdict(list)
            if not any(patch.content is Content.FLYING for patch in patches):
                share *= _NEGATIVE_SOURCE_WEIGHT
            for patch in patches:
                for name in _get_pool_names(patch):
                    groups[name].append((patch, (0.05 + patch.score) ** 0.7))
            for name, group in groups.items():
                total = max(len(group), 0.05 * len(patches))
                pools[name] += [(patch, share * weight / total) for patch, weight in group]
        self._pools = {
            name: ([patch for patch, _ in pool], np.cumsum([weight for _, weight in pool]))
            for name, pool in pools.items()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._pools

    def choose_patch(self, rng: Generator, name: str) -> MinedPatch:
        patches, cumulative = self._pools[name]
        return patches[cumulative.searchsorted(rng.random() * cumulative[-1])]


def _get_pool_names(patch: MinedPatch) -> list[str]:
    if patch.content is Content.FLYING:
        return ["flying"]
    is_still, names = len(patch.patches) == 1, []
    if patch.is_sky and patch.content is Content.BACKGROUND:
        names.append("sky")
    elif not patch.is_sky:
        names += ["ground", "still ground"] if is_still else ["ground"]
    if patch.content is Content.CLUTTER:
        names.append("still clutter" if is_still else "video clutter")
        if is_still and not patch.is_sky:
            names += ["small still clutter"] * bool(patch.size.max() < 11)
            names += ["large still clutter"] * bool(patch.size.max() >= 8)
    return names
