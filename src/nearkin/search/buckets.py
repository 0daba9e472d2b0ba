"""Dealing rows into buckets, and finding them there."""

from typing import Any

import numpy as np

from nearkin.runtime.jit import frozen, helper, kernel
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.request import Members


@kernel
def _deal(rows: Any, keys: Any, ends: Any, dealt: Any) -> None:
    """Bucket b fills from `ends[b + 1]`, which so moves on from its start to its end."""
    keep_loops_short()
    for row in rows:
        ends[np.uint32(keys[np.uint32(row)] + 2)] += 1
    for place in range(2, len(ends)):
        ends[place] += ends[place - 1]
    for row in rows:
        bucket = np.uint32(keys[np.uint32(row)] + 1)
        dealt[np.uint64(ends[bucket])] = row
        ends[bucket] += 1


def bucketed(rows: np.ndarray, keys: np.ndarray, count: int) -> Members:
    """The rows, in their order, in one of `count` segments each: that named by `keys[row]`."""
    ends, dealt = np.zeros(count + 2, np.int64), np.empty(len(rows), np.int32)
    _deal(frozen(rows), keys, ends, dealt)
    return Members(dealt, ends[:-1])


@helper
def bisect(ordered: Any, first: int, last: int, value: int) -> int:
    """The first place in this range whose entry is not below the value."""
    while first < last:
        middle = (first + last) // 2
        first, last = (middle + 1, last) if ordered[middle] < value else (first, middle)
    return first
