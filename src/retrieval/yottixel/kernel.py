"""The inner loop of the barcode distance, in LLVM vectors, which numba compiles for the CPU at hand.

Barcodes are laid out in blocks, unit by unit, so that one instruction serves a whole block. A few
queries are scanned together, and their counts stay in registers.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

FAR = 2**15 - 1  # above any distance
_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class _Code:
    """A little shorthand over llvmlite's builder."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}"), values
        )

    def at(self, address: Any, kind: Any, index: Any, times: int = 1, plus: int = 0) -> Any:
        index = self.builder.add(self.builder.mul(index, _I64(times)), _I64(plus))
        return self.builder.gep(self.builder.inttoptr(address, kind.as_pointer()), [index])

    def load(self, pointer: Any) -> Any:
        return self.builder.load(pointer, align=1)

    def pick(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))

    def totals(self, kind: Any, number: int) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, kind(None)) for _ in range(number)]

    def add(self, total: Any, value: Any) -> None:
        self.builder.store(self.builder.add(self.builder.load(total), value), total)


class PopulationCount:
    """XOR and count, a 64-bit word at a time. Portable, and the fastest where vectors can count bits."""

    lanes, queries, count = 8, 8, np.int64

    @staticmethod
    def units(barcodes: np.ndarray) -> np.ndarray:
        return barcodes

    def counts(self, code: _Code, queries: Any, block: Any, units: Any) -> list[Any]:
        vector = ir.VectorType(_I64, self.lanes)
        totals = code.totals(vector, self.queries)
        with cgutils.for_range(code.builder, units) as unit:
            theirs = code.load(code.at(block, vector, unit.index))
            for query, total in enumerate(totals):
                mine = code.load(code.at(queries, _I64, unit.index, self.lanes, query))
                mine = code.builder.insert_element(vector(None), mine, _I64(0))
                differing = code.builder.xor(code.pick(mine, mine, [0] * self.lanes), theirs)
                code.add(total, code.call("ctpop.v8i64", vector, differing))
        return totals


class Lookup:
    """Four bits at a time: a query's nibble picks a table of its distance to all 16, and a byte shuffle
    looks up 32 barcodes in it. With AVX2, which cannot count bits, this takes under half the instructions."""

    lanes, queries, count = 64, 4, np.int16
    _RUN = 48  # nibbles whose distances a byte can add up

    @staticmethod
    def units(barcodes: np.ndarray) -> np.ndarray:
        octets = barcodes.view(np.uint8)
        return np.concatenate([octets & 15, octets >> 4], axis=1)

    def counts(self, code: _Code, queries: Any, block: Any, units: Any) -> list[Any]:
        builder, half, wide = code.builder, ir.VectorType(_I8, 32), ir.VectorType(_I16, self.lanes)
        rows = [half([(mine ^ theirs).bit_count() for theirs in range(16)] * 2) for mine in range(16)]
        tables = builder.ptrtoint(
            cgutils.global_constant(builder, "nibbles", ir.ArrayType(half, 16)(rows)), _I64
        )
        totals = code.totals(wide, self.queries)
        with cgutils.for_range_slice(builder, _I64(0), units, _I64(self._RUN)) as (start, _):
            sums = [code.totals(half, 2) for _ in totals]
            stop = code.call("umin.i64", _I64, builder.add(start, _I64(self._RUN)), units)
            with cgutils.for_range(builder, stop, start) as unit:
                theirs = [code.load(code.at(block, half, unit.index, 2, side)) for side in range(2)]
                for query, pair in enumerate(sums):
                    mine = builder.zext(code.load(code.at(queries, _I8, unit.index, self.lanes, query)), _I64)
                    table = code.load(code.at(tables, half, mine))
                    for total, nibbles in zip(pair, theirs):
                        code.add(total, code.call("x86.avx2.pshuf.b", half, table, nibbles))
            for total, (low, high) in zip(totals, sums):
                code.add(
                    total,
                    builder.zext(code.pick(builder.load(low), builder.load(high), list(range(64))), wide),
                )
        return totals


_typed = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_features = (get_host_cpu_features() if _typed is None else _typed).split(",")
KERNEL = Lookup() if "+avx2" in _features and "+avx512vpopcntdq" not in _features else PopulationCount()


@intrinsic
def scan(
    typing: Any,
    queries: Any,
    gallery: Any,
    blocks: Any,
    units: Any,
    stride: Any,
    by_query: Any,
    by_gallery: Any,
) -> Any:
    """`KERNEL.queries` barcodes against `blocks` blocks, `stride` bytes apart. Arrays are given by address.

    Writes each query's least distance to `by_query`, and lowers `by_gallery` to each gallery barcode's.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        queries, gallery, blocks, units, stride, by_query, by_gallery = arguments
        code, count = _Code(builder), ir.IntType(8 * np.dtype(KERNEL.count).itemsize)
        vector, name = ir.VectorType(count, KERNEL.lanes), f"v{KERNEL.lanes}i{count.width}"
        nearest = [
            cgutils.alloca_once_value(builder, vector([FAR] * KERNEL.lanes)) for _ in range(KERNEL.queries)
        ]
        with cgutils.for_range(builder, blocks) as block:
            totals = KERNEL.counts(
                code, queries, builder.add(gallery, builder.mul(block.index, stride)), units
            )
            column = code.load(code.at(by_gallery, vector, block.index))
            for total, best in zip(totals, nearest):
                builder.store(
                    code.call(f"umin.{name}", vector, builder.load(best), builder.load(total)), best
                )
                column = code.call(f"umin.{name}", vector, column, builder.load(total))
            builder.store(column, code.at(by_gallery, vector, block.index), align=1)
        for query, best in enumerate(nearest):
            least = code.call(f"vector.reduce.umin.{name}", count, builder.load(best))
            builder.store(least, code.at(by_query, count, _I64(query)))

    return numba.void(*[numba.int64] * 7), generate
