"""Throughput of the main kernel as a fraction of the hardware peak, on all cores.

The kernel is timed through `predict` on noise, where nothing can be skipped, and is credited with
one multiply-add for each coordinate of each item and center. `Euclidean` scans 16-bit integers, and
the same sum without its root scans floats. The limits are a loop of independent multiply-adds of
that type in registers, and a read of an array far larger than the caches.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import machine
from benchmarks.records import ours

CHAINS = 12  # Enough to hide the latency of two multiply-add units, and few enough for AVX2.
STEPS = 50_000_000
PMADDWD = {8: "sse2.pmadd.wd", 16: "avx2.pmadd.wd", 32: "avx512.pmaddw.d.512"}
"""The x86 intrinsic for an int16 multiply-add, by lane count."""


def map_on_all_cores(function, parts):
    with ThreadPoolExecutor(machine.CORES) as pool:
        return list(pool.map(function, parts))


def setup_multiply_adds(dtype):
    import numba
    from llvmlite import ir
    from numba.core import cgutils
    from numba.extending import intrinsic

    has_avx512 = machine.has_cpu_flag("avx512f") and "NUMBA_CPU_NAME" not in os.environ
    size = np.dtype(dtype).itemsize
    lane_count = (64 if has_avx512 else 32 if machine.has_cpu_flag("avx2") else 16) // size

    def call_intrinsic(builder, name, result_type, *operands):
        signature = ir.FunctionType(result_type, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
        return builder.call(function, operands)

    def emit_step(builder, chain, factor):
        if size > 2:
            name = f"fmuladd.v{lane_count}f{8 * size}"
            return call_intrinsic(builder, name, chain.type, chain, factor, factor)
        words = ir.VectorType(ir.IntType(32), lane_count // 2)
        products = call_intrinsic(builder, f"x86.{PMADDWD[lane_count]}", words, chain, factor)
        return builder.bitcast(builder.add(builder.bitcast(chain, words), products), chain.type)

    @intrinsic
    def spin(_, steps):
        def generate(context, builder, signature, args):
            element_types = {2: ir.IntType(16), 4: ir.FloatType(), 8: ir.DoubleType()}
            vector = ir.VectorType(element_types[size], lane_count)
            number = int if size == 2 else float
            starts = (
                vector([number(i + index) for index in range(lane_count)]) for i in range(CHAINS)
            )
            chains = [cgutils.alloca_once_value(builder, start) for start in starts]
            factor = vector([3 if size == 2 else 0.999] * lane_count)
            with cgutils.for_range(builder, args[0]):
                for chain in chains:
                    builder.store(emit_step(builder, builder.load(chain), factor), chain)
            total = args[0].type(0)
            for chain in chains:  # Use every lane, or the compiler would drop it.
                for lane in range(lane_count):
                    value = builder.extract_element(builder.load(chain), ir.IntType(32)(lane))
                    bits = builder.bitcast(value, ir.IntType(8 * size))
                    total = builder.add(total, builder.zext(bits, total.type))
            return total

        return numba.int64(numba.int64), generate

    loop = numba.njit(nogil=True)(lambda steps: spin(steps))

    def run_loop(_):
        map_on_all_cores(loop, [STEPS] * machine.CORES)
        return {"multiply-adds": STEPS * CHAINS * lane_count * machine.CORES}

    return run_loop


def generate_noise(row_count, feature_count, dtype):
    return np.random.default_rng(0).random((row_count, feature_count), dtype=dtype)


def setup_read(row_count, feature_count, dtype):
    matrix = generate_noise(row_count, feature_count, dtype)

    def call(_):
        map_on_all_cores(np.max, np.array_split(matrix.view(np.int32), machine.CORES))
        return {"bytes": matrix.nbytes}

    return call


class SquaredDistance:
    def __init__(self):
        from kmeans import Fold

        self.fold = Fold(lambda x, c: (x - c) ** 2)

    def __call__(self, item, center):
        return self.fold.between(item, center)


def setup_kernel(row_count, feature_count, dtype, k):
    from kmeans import Predictor
    from kmeans.distances import Euclidean

    is_quantized = dtype == np.int16
    matrix = generate_noise(row_count, feature_count, np.float32 if is_quantized else dtype)
    predictor = Predictor(matrix[:k], Euclidean() if is_quantized else SquaredDistance())
    predictor.warm_up()

    def call(_):
        predictor.predict(matrix)
        return {"multiply-adds": matrix.size * k, "bytes": matrix.nbytes}

    return call


def run_case(bench, unit, row_count, feature_count, dtype, k):
    job = (
        (setup_read, row_count, feature_count, dtype)
        if unit == "bytes"
        else (setup_multiply_adds, dtype)
    )

    def get_rate(measurement):
        return measurement.get_metric(unit) / measurement.seconds / 1e9

    variants = [
        ours(setup_kernel, row_count, feature_count, dtype, k),
        ours(*job, name="limit").with_changes(process="limit"),
    ]
    comparison = bench.compare(
        variants, note=lambda measurement: f"{get_rate(measurement):.1f} billion {unit} a second"
    )
    return comparison.with_metrics(
        fraction=100 * get_rate(comparison.ours) / get_rate(comparison["limit"])
    )


def run(bench):
    cases = {
        "multiply-adds, 50,000×128 i16 k=512": ("multiply-adds", 50_000, 128, np.int16, 512),
        "multiply-adds, 50,000×128 f32 k=512": ("multiply-adds", 50_000, 128, np.float32, 512),
        "multiply-adds, 50,000×128 f64 k=512": ("multiply-adds", 50_000, 128, np.float64, 512),
        "memory, 2,000,000×64 f32 k=2": ("bytes", 2_000_000, 64, np.float32, 2),
    }
    for name, args in cases.items():
        fractions = (
            comparison.get_metric("fraction")
            for comparison in bench.run_cases(run_case, {name: args})
        )
        bench.add_target(f"share of the limit on {name}", fractions, min, None, None, "%")
