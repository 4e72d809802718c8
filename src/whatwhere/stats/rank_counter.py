"""A set of ranks that answers "how many lie above this one?" in a few instructions.

Ranks are bits in 64-bit words. Above the words stands a tree of 32-way nodes, in which entry `c`
counts the ranks under all children after `c`. A query reads one entry a level, and an insertion
is one vector addition a level; 2,048 ranks need one level and two million need three.
"""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from whatwhere.arrays import IntArray

Levels: TypeAlias = IntArray | tuple[Any, ...]

FAN = 32
_FAN_BITS, _WORD_BITS = np.uint64(5), np.uint64(6)
_ONE, _IN_WORD = np.uint64(1), np.uint64(63)


@intrinsic
def _popcount(context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


@intrinsic
def _count_in_earlier_children(context: Any, nodes: Any, entry: Any) -> Any:
    """Add one to the entries of a node that come before `entry`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = ir.IntType(32)
        vector = ir.VectorType(lane, FAN)
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        first = builder.and_(args[1], args[1].type(-FAN))
        node = builder.bitcast(builder.gep(data, [first]), vector.as_pointer())
        child = builder.trunc(builder.sub(args[1], first), lane)
        spread = builder.insert_element(vector(None), child, lane(0))
        spread = builder.shuffle_vector(spread, spread, vector(None))
        earlier = builder.icmp_signed("<", vector(list(range(FAN))), spread)
        updated = builder.sub(builder.load(node, align=4), builder.sext(earlier, vector))
        builder.store(updated, node, align=4)
        return context.get_dummy_value()

    return types.void(nodes, types.uint64), emit


@njit(nogil=True, cache=True)
def empty_counter(capacity: int) -> tuple[IntArray, IntArray, IntArray]:
    """The words, the nodes, and where each level starts among the nodes."""
    width = capacity // 64 + 1
    words = np.zeros(width, np.uint64)
    levels, size = [0], 0
    while True:
        width = (width + FAN - 1) // FAN
        size += width * FAN
        if width == 1:
            break
        levels.append(size)
    # Nodes that start on a cache line are updated about twice as fast.
    padded = np.zeros(size + 16, np.int32)
    skip = (16 - padded.ctypes.data // 4 % 16) % 16
    return words, padded[int(skip) : int(skip) + size], np.array(levels, np.uint64)


@njit(nogil=True, cache=True, _nrt=False, forceinline=True)
def insert(words: IntArray, nodes: IntArray, levels: Levels, rank: np.uint64) -> None:
    entry = rank >> _WORD_BITS
    words[entry] |= _ONE << (rank & _IN_WORD)
    for level in range(len(levels)):
        _count_in_earlier_children(nodes, levels[level] + entry)
        entry >>= _FAN_BITS


@njit(nogil=True, cache=True, _nrt=False, forceinline=True)
def at_least(words: IntArray, nodes: IntArray, levels: Levels, rank: np.uint64) -> int:
    """How many inserted ranks are `rank` or higher."""
    entry = rank >> _WORD_BITS
    count = _popcount(words[entry] >> (rank & _IN_WORD))
    for level in range(len(levels)):
        count += nodes[levels[level] + entry]
        entry >>= _FAN_BITS
    return count
