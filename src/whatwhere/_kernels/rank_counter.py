"""A set of ranks that answers "how many lie above this one?" in a few instructions.

Ranks are bits in 64-bit words. Above the words stands a tree of 32-way nodes, in which entry `c`
counts the ranks under all children after `c`. A query reads one entry a level, and an insertion
is one vector addition a level. The two lowest levels cover 65,536 ranks, and so count in 16 bits.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from whatwhere._kernels.compilation import inlined
from whatwhere._utils.arrays import IntArray, aligned

FAN = 32
_FAN_BITS, _WORD_BITS = np.uint64(5), np.uint64(6)
_ONE, _IN_WORD = np.uint64(1), np.uint64(63)


class Counter(NamedTuple):
    words: IntArray
    first: IntArray
    second: IntArray
    upper: IntArray
    """The other levels, one after another."""
    starts: tuple[np.uint64, ...]
    """Of each of those, and their end. A tuple's length is known when compiling."""


def empty_counter(capacity: int) -> Counter:
    widths = [capacity // 64 + 1]
    while len(widths) < 3 or widths[-1] > 1:
        widths.append(-(-widths[-1] // FAN))
    first, second, *upper = (FAN * width for width in widths[1:])
    starts = np.cumsum([0, *upper], dtype=np.uint64)
    # Nodes that start on a cache line are updated about twice as fast.
    nodes = aligned(first, np.uint16), aligned(second, np.uint16), aligned(sum(upper), np.int32)
    return Counter(np.zeros(widths[0], np.uint64), *nodes, tuple(starts))


@intrinsic
def _popcount(context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


@intrinsic
def _count_in_earlier_children(context: Any, nodes: Any, entry: Any) -> Any:
    """Add one to the entries of a node that come before `entry`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = ir.IntType(nodes.dtype.bitwidth)
        vector = ir.VectorType(lane, FAN)
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        first = builder.and_(args[1], args[1].type(-FAN))
        node = builder.bitcast(builder.gep(data, [first]), vector.as_pointer())
        child = builder.trunc(builder.sub(args[1], first), lane)
        spread = builder.insert_element(vector(None), child, ir.IntType(32)(0))
        spread = builder.shuffle_vector(spread, spread, ir.VectorType(ir.IntType(32), FAN)(None))
        earlier = builder.icmp_signed("<", vector(list(range(FAN))), spread)
        updated = builder.sub(builder.load(node, align=4), builder.sext(earlier, vector))
        builder.store(updated, node, align=4)
        return context.get_dummy_value()

    return types.void(nodes, types.uint64), emit


@inlined
def clear(counter: Counter) -> None:
    for i in range(len(counter.words)):
        counter.words[i] = 0
    for nodes in (counter.first, counter.second):
        for i in range(len(nodes)):
            nodes[i] = 0
    for i in range(len(counter.upper)):
        counter.upper[i] = 0


@inlined
def insert(counter: Counter, rank: np.uint64) -> None:
    word = rank >> _WORD_BITS
    counter.words[word] |= _ONE << (rank & _IN_WORD)
    _count_in_earlier_children(counter.first, word)
    entry = word >> _FAN_BITS
    _count_in_earlier_children(counter.second, entry)
    for level in range(len(counter.starts) - 1):
        entry >>= _FAN_BITS
        _count_in_earlier_children(counter.upper, counter.starts[level] + entry)


@inlined
def at_least(counter: Counter, rank: np.uint64) -> int:
    """How many inserted ranks are `rank` or higher."""
    word = rank >> _WORD_BITS
    entry = word >> _FAN_BITS
    count = _popcount(counter.words[word] >> (rank & _IN_WORD))
    count += np.int64(counter.first[word]) + np.int64(counter.second[entry])
    for level in range(len(counter.starts) - 1):
        entry >>= _FAN_BITS
        count += counter.upper[counter.starts[level] + entry]
    return count
