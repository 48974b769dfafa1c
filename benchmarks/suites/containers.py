"""`predict` on other containers than an array: 100,000 × 384 embeddings, and 1,000 single rows."""

import numpy as np

from benchmarks.records import ours

NAMES = [f"x{index}" for index in range(32)]
COLUMNS = "Arrow list", "Arrow table of 10 chunks", "Polars list", "pandas column of arrays"
ROWS = "list", "dict", "pandas row", "Polars row"


def convert_embeddings(container, matrix):
    import polars
    import pyarrow

    column = pyarrow.ListArray.from_arrays(range(0, matrix.size + 1, 384), matrix.ravel())
    chunks = [column[start : start + 10_000] for start in range(0, len(column), 10_000)]
    table = pyarrow.table({"embedding": pyarrow.chunked_array(chunks)})
    containers = matrix, column, table, polars.from_arrow(column), column.to_pandas()
    return dict(zip(("ours", *COLUMNS), containers, strict=True))[container]


def convert_row(container, matrix):
    import pandas
    import polars

    records = [dict(zip(NAMES, matrix[0].tolist(), strict=True))]
    frames = pandas.DataFrame(records), polars.DataFrame(records)
    containers = matrix, matrix.tolist(), records, *frames
    return dict(zip(("ours", *ROWS), containers, strict=True))[container]


def setup_predict(convert, container, shape, dtype, names):
    from kmeans import Predictor
    from kmeans.distances import Euclidean

    rng = np.random.default_rng(0)
    predictor = Predictor(rng.standard_normal((100, shape[1]), dtype), Euclidean(), names)
    predictor.warm_up()
    items = convert(container, rng.standard_normal(shape, dtype))
    call_count = 1000 if shape[0] == 1 else 1
    return lambda _: len([predictor.predict(items) for _ in range(call_count)])


def run_case(bench, convert, containers, *args):
    names = "ours", *containers
    return bench.compare([ours(setup_predict, convert, name, *args, name=name) for name in names])


def run(bench):
    cases = {
        "embeddings": (convert_embeddings, COLUMNS, (100_000, 384), "float32", None),
        "single rows": (convert_row, ROWS, (1, 32), "float64", NAMES),
    }
    for comparison in bench.run_cases(run_case, cases):
        for name in (name for name in COLUMNS + ROWS if name in comparison):
            ratio = comparison[name].seconds / comparison.ours.seconds
            bench.add_target(f"{name}, in times an array's", [ratio], max, "≤", 2)
