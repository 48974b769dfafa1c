"""Kernels for bit vectors, which are rows of 64-bit words.

A *strip* holds one vector in each lane of a few registers, transposed: a row for each word, and a
last row with the vectors' numbers of set bits. Words are typed as float64, as lanes are.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from kmeans.kernels import TIE_TOLERANCE
from kmeans.kernels.jit import helper, inlined, kernel
from kmeans.kernels.simd.lanes import (
    STRIP_REGISTERS,
    add,
    full_like,
    load_strip,
    maximum,
    minimum,
    store,
    subtract,
    where_less,
)
from kmeans.kernels.simd.processor import REGISTER_BYTES
from kmeans.kernels.simd.registers import (
    Array,
    Definition,
    define_elementwise,
    instruction,
    read,
    splat,
    write,
)
from kmeans.kernels.simd.values import call_overloaded, get_integer_type
from kmeans.protocols import Floats, Ints

STRIP_SIZE = STRIP_REGISTERS * REGISTER_BYTES // 8
_LOW_BITS = 0x0101010101010101
_TWO_TO_52 = float(1 << 52)  # Adding n to the bits of this float adds n to its value.


@instruction
def _count_set_bits(_word: types.Integer) -> Definition:
    """Return the population count of a word."""
    return types.int64, lambda builder, word: builder.ctpop(word)


@instruction
def _add_common_bits(*value_types: types.Type) -> Definition:
    """``_add_common_bits(sums, a, b)`` is ``sums + popcount(a & b)``, on the floats' bits."""

    def add_count(builder: ir.IRBuilder, *registers: ir.Value) -> ir.Value:
        sums, a, b = (builder.bitcast(each, get_integer_type(each.type)) for each in registers)
        counts = call_overloaded(builder, "ctpop", builder.and_(a, b))
        return builder.bitcast(builder.add(sums, counts), registers[0].type)

    return define_elementwise(value_types, add_count)


@instruction
def _increment_counters(_counters: types.Array, *_value_types: types.Integer) -> Definition:
    """Add ``word >> j & _LOW_BITS`` to the counter at ``offset + j``, for each j below 8."""

    def emitter(builder: ir.IRBuilder, counters: Array, offset: ir.Value, word: ir.Value) -> None:
        vector = ir.VectorType(word.type, 8)
        shifted = builder.lshr(splat(builder, word, vector), vector(list(range(8))))
        increments = builder.and_(shifted, vector([_LOW_BITS] * 8))
        pointer = counters.get_pointer(offset)
        write(builder, pointer, builder.add(read(builder, pointer, vector), increments))

    return types.none, emitter


@instruction
def _add_to_sums(_sums: types.Array, *_value_types: types.Type) -> Definition:
    """Add ``weight`` to the sum at ``offset + j``, for each set bit j < 8 of ``word``."""

    def emitter(
        builder: ir.IRBuilder, sums: Array, offset: ir.Value, word: ir.Value, weight: ir.Value
    ) -> None:
        words = ir.VectorType(word.type, 8)
        floats = ir.VectorType(weight.type, 8)
        bits = builder.and_(splat(builder, word, words), words([1 << bit for bit in range(8)]))
        is_clear = builder.icmp_signed("==", bits, words([0] * 8))
        terms = builder.select(is_clear, floats([0.0] * 8), splat(builder, weight, floats))
        pointer = sums.get_pointer(offset)
        write(builder, pointer, builder.fadd(read(builder, pointer, floats), terms))

    return types.none, emitter


@instruction
def _divide(*value_types: types.Type) -> Definition:
    """Divide lanes."""
    return define_elementwise(value_types, lambda builder, a, b: builder.fdiv(a, b))


@helper
def _fill_strip(words: Floats, counts: Floats, rows: Ints, strip: Floats) -> None:
    """Transpose ``rows`` into ``strip``. Other lanes keep their values."""
    for lane in range(len(rows)):
        row = rows[lane]
        for w in range(words.shape[1]):
            strip[w, lane] = words[row, w]
        strip[words.shape[1], lane] = counts[row]


@inlined
def _compare_strip(
    strip: Floats, words: Floats, counts: Floats, row: int, is_jaccard: bool
) -> Floats:
    """The distances between the vector ``row`` and those of ``strip``."""
    word_count = words.shape[1]
    total = add(load_strip(strip, word_count * STRIP_SIZE), counts[row])
    common = full_like(total, _TWO_TO_52)
    for w in range(word_count):
        common = _add_common_bits(common, load_strip(strip, w * STRIP_SIZE), words[row, w])
    common = subtract(common, _TWO_TO_52)
    union = subtract(total, common)
    distances: Floats = subtract(union, common)
    if is_jaccard:
        distances = _divide(distances, maximum(union, 1.0))
    return distances


@kernel
def count_bits(words: NDArray[np.int64]) -> Floats:
    """Return the number of set bits in each row."""
    counts = np.empty(len(words))
    for i in range(len(words)):
        count = 0
        for w in range(words.shape[1]):
            count += _count_set_bits(words[i, w])
        counts[i] = count
    return counts


@kernel
def fill_pairwise(
    items: Floats,
    item_counts: Floats,
    centers: Floats,
    center_counts: Floats,
    is_jaccard: bool,
    strip: Floats,
    matrix: Floats,
) -> None:
    """Fill the Jaccard or Hamming matrix. ``strip`` is a buffer with one spare row."""
    k = len(centers)
    columns = np.arange(k)
    for start in range(0, k, STRIP_SIZE):
        _fill_strip(centers, center_counts, columns[start : start + STRIP_SIZE], strip)
        for i in range(len(items)):
            distances = _compare_strip(strip, items, item_counts, i, is_jaccard)
            if start + STRIP_SIZE <= k:
                store(matrix, i * k + start, distances)
            else:
                store(strip, strip.size - STRIP_SIZE, distances)
                for lane in range(k - start):
                    matrix[i, start + lane] = strip[-1, lane]


@kernel
def find_nearest(
    items: Floats,
    item_counts: Floats,
    centers: Floats,
    center_counts: Floats,
    is_jaccard: bool,
    strip: Floats,
    rows: Ints,
) -> Floats:
    """Return three rows: the nearest center of each of ``rows``, and the two smallest distances."""
    length = len(rows) + STRIP_SIZE
    results = np.empty((3, length))
    for start in range(0, len(rows), STRIP_SIZE):
        _fill_strip(items, item_counts, rows[start : start + STRIP_SIZE], strip)
        best = full_like(load_strip(strip, 0), np.inf)
        second = best
        labels = best
        for j in range(len(centers)):
            distances = _compare_strip(strip, centers, center_counts, j, is_jaccard)
            second = minimum(second, maximum(best, distances))
            labels = where_less(distances, best, float(j), labels)
            best = minimum(best, distances)
        store(results, start, labels)
        store(results, length + start, best)
        store(results, 2 * length + start, second)
    return results[:, : len(rows)]


@kernel
def count_common_bits(
    items: NDArray[np.int64], centers: NDArray[np.int64], rows: Ints, columns: Ints
) -> Floats:
    """Return the number of bits that ``items[rows[i]]`` and ``centers[columns[i]]`` both set."""
    counts = np.empty(len(rows))
    for index in range(len(rows)):
        item = items[rows[index]]
        center = centers[columns[index]]
        count = 0
        for w in range(len(item)):
            count += _count_set_bits(item[w] & center[w])
        counts[index] = count
    return counts


@kernel
def fill_majorities(
    words: NDArray[np.int64],
    rows: Ints,
    weights: Floats,
    starts: Ints,
    stops: Ints,
    majorities: NDArray[np.int64],
) -> None:
    """For each span of ``rows``, each bit's value of greater weight; in a tie, the first row's.

    Empty ``weights`` means unit weights.
    """
    word_count = words.shape[1]
    sums = np.empty(64 * word_count)
    # With unit weights, byte i of ``counters[w, j]`` counts bit 8i + j of word w.
    counters = np.zeros((word_count, 8), np.int64)
    byte_counters = counters.reshape(-1).view(np.uint8)
    for group in range(len(majorities)):
        sums.fill(0)
        half = 0.0
        for start in range(starts[group], stops[group], 255):
            for index in range(start, min(start + 255, stops[group])):
                row = rows[index]
                if not len(weights):
                    half += 0.5
                    for w in range(word_count):
                        _increment_counters(counters, 8 * w, words[row, w])
                    continue
                weight = weights[index]
                half += weight / 2
                for w in range(word_count):
                    word = words[row, w]
                    for byte in range(8):
                        _add_to_sums(sums, 64 * w + 8 * byte, word >> 8 * byte, weight)
            for bit in range(len(sums)):
                sums[bit] += byte_counters[bit // 64 * 64 + bit % 8 * 8 + bit // 8 % 8]
            counters.fill(0)
        margin = half * TIE_TOLERANCE
        for w in range(word_count):
            first = words[rows[starts[group]], w]
            word = 0
            for bit in range(64):
                threshold = half - margin if first & (1 << bit) else half + margin
                word |= (1 << bit) if sums[64 * w + bit] > threshold else 0
            majorities[group, w] = word
