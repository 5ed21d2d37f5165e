"""What a launch passes for a WGSL sampler."""

from __future__ import annotations

from collections.abc import Sequence

_FILTERS = ("nearest", "linear")
_ADDRESSES = ("clamp-to-edge", "repeat", "mirror-repeat")
#: The bits of each one's position say whether it holds for less, for equal and for greater.
_COMPARISONS = ("never", "less", "equal", "less-equal", "greater", "not-equal", "greater-equal", "always")


class Sampler:
    """How a kernel filters a texture, and what it reads beyond the edges. The words are WebGPU's.

    `filter` is "nearest" or "linear". It also holds above mip level 0 and between levels, unless `min_filter` or
    `mipmap_filter` is given. `address` is "clamp-to-edge", "repeat" or "mirror-repeat", or a tuple of up to three of
    these for x, y and z. `compare`, such as "less" or "greater-equal", makes it a `sampler_comparison`.
    """

    def __init__(
        self,
        filter: str = "nearest",
        address: str | Sequence[str] = "clamp-to-edge",
        *,
        min_filter: str | None = None,
        mipmap_filter: str | None = None,
        compare: str | None = None,
    ) -> None:
        modes = address if isinstance(address, (tuple, list)) else [address] * 3
        if not 1 <= len(modes) <= 3:
            raise ValueError(f"address needs one mode for each of up to three axes, not {len(modes)}")
        filters = {"filter": filter, "min_filter": min_filter, "mipmap_filter": mipmap_filter}
        #: As `lower_textures/textures.wgsl` reads it.
        self._word = sum(_position("address", mode, _ADDRESSES) << 2 * axis for axis, mode in enumerate(modes))
        for bit, (name, chosen) in enumerate(filters.items(), 6):
            self._word |= _position(name, filter if chosen is None else chosen, _FILTERS) << bit
        self._compares = compare is not None
        self._word |= _position("compare", compare, _COMPARISONS) << 9 if self._compares else 0
        self._given = {**filters, "address": address, "compare": compare}

    def __repr__(self) -> str:
        return f"Sampler({', '.join(f'{name}={value!r}' for name, value in self._given.items() if value)})"


def _position(name: str, chosen: object, choices: tuple[str, ...]) -> int:
    if not isinstance(chosen, str) or chosen not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {chosen!r}")
    return choices.index(chosen)
