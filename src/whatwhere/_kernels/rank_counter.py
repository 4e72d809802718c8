"""A set of ranks that answers "how many lie above this one?" in a few instructions.

Ranks are bits in 64-bit words. Above the words stands a tree of 32-way nodes, in which entry `c`
counts the ranks under all children after `c`. A query reads one entry a level, and an insertion
is one vector addition a level. The two lowest levels cover 65,536 ranks, and so count in 16 bits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from whatwhere._kernels.compilation import inlined
from whatwhere._utils.arrays import IntArray, aligned

FAN = 32
_FAN_BITS = np.uint64(5)
_WORD_BITS = np.uint64(6)
_ONE = np.uint64(1)
_IN_WORD = np.uint64(63)


class RankCounter(NamedTuple):
    """The levels of the tree, from the bottom up."""

    words: IntArray
    first: IntArray
    second: IntArray
    upper: IntArray
    """The other levels, one after another."""
    starts: tuple[np.uint64, ...]
    """Of each of those, and their end. A tuple's length is known when compiling."""


def empty_counter(capacity: int) -> RankCounter:
    """For ranks from 0 to `capacity`. It must be cleared before use."""
    n_words = capacity // 64 + 1
    n_nodes = [math.ceil(n_words / FAN)]
    while len(n_nodes) < 2 or n_nodes[-1] > 1:
        n_nodes.append(math.ceil(n_nodes[-1] / FAN))
    first_size, second_size, *upper_sizes = (FAN * count for count in n_nodes)
    # Nodes that start on a cache line are updated about twice as fast.
    return RankCounter(
        words=np.zeros(n_words, np.uint64),
        first=aligned(first_size, np.uint16),
        second=aligned(second_size, np.uint16),
        upper=aligned(sum(upper_sizes), np.int32),
        starts=tuple(np.cumsum([0, *upper_sizes], dtype=np.uint64)),
    )


@intrinsic
def _popcount(context: Any, word: Any) -> Any:
    """The number of bits that are set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


@intrinsic
def _count_in_earlier_children(context: Any, nodes: Any, entry: Any) -> Any:
    """Add one to the entries of a node that come before `entry`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, index = args
        lane = ir.IntType(nodes.dtype.bitwidth)
        vector = ir.VectorType(lane, FAN)
        data = context.make_array(signature.args[0])(context, builder, array).data
        node_start = builder.and_(index, index.type(-FAN))
        node = builder.bitcast(builder.gep(data, [node_start]), vector.as_pointer())
        child = builder.trunc(builder.sub(index, node_start), lane)
        in_first_lane = builder.insert_element(vector(None), child, ir.IntType(32)(0))
        zeros = ir.VectorType(ir.IntType(32), FAN)(None)
        in_every_lane = builder.shuffle_vector(in_first_lane, in_first_lane, zeros)
        earlier = builder.icmp_signed("<", vector(list(range(FAN))), in_every_lane)
        # True extends to -1, so subtracting it adds one.
        updated = builder.sub(builder.load(node, align=4), builder.sext(earlier, vector))
        builder.store(updated, node, align=4)
        return context.get_dummy_value()

    return types.void(nodes, types.uint64), emit


@inlined
def clear(counter: RankCounter) -> None:
    """Remove every rank."""
    for i in range(len(counter.words)):
        counter.words[i] = 0
    for nodes in (counter.first, counter.second):
        for i in range(len(nodes)):
            nodes[i] = 0
    for i in range(len(counter.upper)):
        counter.upper[i] = 0


@inlined
def insert(counter: RankCounter, rank: np.uint64) -> None:
    """Add a rank that is not yet in the set."""
    word = rank >> _WORD_BITS
    counter.words[word] |= _ONE << (rank & _IN_WORD)
    _count_in_earlier_children(counter.first, word)
    entry = word >> _FAN_BITS
    _count_in_earlier_children(counter.second, entry)
    for level in range(len(counter.starts) - 1):
        entry >>= _FAN_BITS
        _count_in_earlier_children(counter.upper, counter.starts[level] + entry)


@inlined
def at_least(counter: RankCounter, rank: np.uint64) -> int:
    """How many inserted ranks are `rank` or higher."""
    word = rank >> _WORD_BITS
    entry = word >> _FAN_BITS
    count = _popcount(counter.words[word] >> (rank & _IN_WORD))
    count += np.int64(counter.first[word]) + np.int64(counter.second[entry])
    for level in range(len(counter.starts) - 1):
        entry >>= _FAN_BITS
        count += counter.upper[counter.starts[level] + entry]
    return count
