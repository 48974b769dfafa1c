"""A grammar-based differential fuzzer for `compiled`.

``python -m tests.distances.fuzzer FIRST_SEED COUNT`` runs one function per seed.
"""

import math
import random
import re
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum
from typing import NamedTuple
from unittest import mock

import numpy as np

from kmeans import FunctionError
from kmeans.distances import compiled

FAULT = -123456.789
MAX_BODY_LENGTH = 200  # In characters. The few longer functions would take most of the time.


class Color(Enum):
    RED = 1
    BLUE = 2


class Level(IntEnum):
    LOW = 0
    HIGH = 3


class Mode(StrEnum):
    CAR = "p"
    BUS = "z"


class Point(NamedTuple):
    x: object
    y: object


class Negated(float):
    def __add__(self, other):
        return -1.0


class Caseless(str):
    __hash__ = str.__hash__

    def __eq__(self, other):
        return self.lower() == str(other).lower()


class Reversed(list):
    def __getitem__(self, index):
        return super().__getitem__(-1)


@dataclass
class Depot:
    size: int


class Shelf:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size


@dataclass(eq=False)
class Parcel:
    x: object
    y: object
    n: object
    text: object
    tags: object
    pair: object
    row: object
    record: object
    depot: object
    color: object
    optional: object
    rate = 2

    def get_cost(self, scale=1):
        return self.x * scale + self.rate

    @property
    def total(self):
        return self.x + self.y


@dataclass(eq=False)
class Express(Parcel):
    extra: float = field(default=0.25)
    rate = 3.5

    def get_cost(self, scale=2):
        return self.y - scale * self.extra

    @property
    def total(self):
        return self.n


DEPOTS = [Depot(1), Depot(1), Depot(2), Shelf(0), Shelf(2)]
TEXTS = ["p", "z", "", "NN", "乎", "é", "e\u0301", "x", "\0", "𝒳"]  # noqa: RUF001
FLOATS = [0.0, -0.0, 0.1, 0.35, 0.5, 1.0, 1.5, 2.5, 2.675, -3.0, 0.3, 7.25, -0.45, 1e16]
INTEGERS = [0, 1, 2, 3, -1, -2, 7]
RARE_NUMBERS = [
    *(math.nan, math.inf, -math.inf, 1e308, 5e-324, float(2**53), True, False, None, ""),
    *(2**53 + 1, 2**62, 2**63 - 1, -(2**63), 2**63, 10**30, 2**31, Level.HIGH, Negated(2.0)),
    *(np.float32(0.1), np.float64(0.35), np.int8(100), np.uint8(200), np.int64(2**62), np.True_),
    *(np.uint64(2**63), np.uint64(3), np.int32(-5), np.float16(0.1), np.float64("nan"), 1j),
]
GLOBALS = {
    "math": math,
    "np": np,
    "Color": Color,
    "Level": Level,
    "Mode": Mode,
    "Express": Express,
    "HOME": DEPOTS[0],
    "WEIGHTS": [1, 2.5, True, -0.5],
    "LONG": [index / 7 if index % 5 else index for index in range(40)],
    "MATRIX": np.arange(12.0).reshape(4, 3).T / 7,
    "KEYS": ("u", "v"),
    "RATES": {"p": 1, "z": 2.5, "": 0, "NN": 4, "乎": -1.5},
    "ZONES": {key: index / 4 for index, key in enumerate([*range(-3, 40), *TEXTS, 0.5, None])},
    "FARES": {(text, n): len(text) + n for text in TEXTS for n in INTEGERS},
}

# In a production, <name> is a nonterminal, @ is either item, and $ is one of the local variables.
TERMINALS = {
    "number": "@.x ; @.y ; @.x ; @.y ; @.n ; $ ; $ ; 0 ; 1 ; 2 ; 0.1 ; 2.5 ; -3 ; True ; @.total"
    " ; @.rate ; @.get_cost() ; @.pair[0] ; @.pair[-1] ; @.record['u'] ; @.row[1] ; @.depot.size",
    "integer": "@.n ; @.n ; 0 ; 1 ; 2 ; -1 ; len(@.tags) ; Level.HIGH ; @.color.value",
    "text": "@.text ; @.text ; 'p' ; 'NN' ; '' ; Mode.BUS ; @.record['kind']",
    "list": "@.tags ; @.tags ; WEIGHTS",
    "tuple": "@.pair ; @.pair ; (1, 2.5) ; (@.x, @.y)",
    "array": "@.row ; @.row ; MATRIX[1, 1:]",
    "test": "@.tags ; @.text ; @.optional ; @.depot ; @.x ; a.depot is b.depot ; @.depot is HOME"
    " ; @.optional is None ; @.color is Color.RED ; a.color != b.color ; a is b"
    " ; a.depot == b.depot ; isinstance(@, Express) ; a.optional == b.optional",
}
PRODUCTIONS = {
    "number": """(<number> <arithmetic> <number>) ; (<number> <arithmetic> <number>)
        ; (<number> <arithmetic> <number>) ; (<number> <arithmetic> <number>) ; <integer>
        ; (-<number>) ; abs(<number>) ; (<number> ** 2)
        ; (abs(<number>) ** (<number> % 5 - 2))
        ; (<number> if <test> else <number>) ; (<number> if <test> else <number>)
        ; (<number> or <number>) ; (<number> and <number>) ; (<comparison>) ; float(<number>)
        ; <extremum>(<number>, <number>) ; <extremum>(<number>, <number>, <number>)
        ; <extremum>(<iterable>, default=<number>) ; <extremum>(<tuple>, key=abs)
        ; sum(<iterable>) ; sum(<iterable>, <number>) ; math.fsum(<iterable>)
        ; math.prod(<iterable>) ; round(<number>, 1) ; round(<number>, 2)
        ; math.sqrt(abs(<number>)) ; math.<libm>(<number>) ; math.hypot(<number>, <number>)
        ; math.dist(a.pair, b.pair) ; math.atan2(<number>, <number>) ; divmod(<number>, 2)[1]
        ; <sequence>[<integer>] ; LONG[<integer>] ; MATRIX[<integer>, <integer>]
        ; RATES.get(<text>, <number>) ; RATES[<text>] ; ZONES[<text>] ; ZONES.get(<number>, 9)
        ; FARES[<text>, <integer>] ; @.record.get('w', <number>) ; @.get_cost(scale=<number>)
        ; (@.optional or <number>) ; (<number> if @.optional is None else @.optional)
        ; (lambda p, q=<number>: p - q)(<number>) ; helper(<number>) ; helper(*<tuple>)
        ; (w if (w := <number>) < 3 else 3.0) ; next(iter(<iterable>), <number>)
        ; <array>.<reduction>() ; np.<reduction>(<array>) ; <array>[<integer>]
        ; np.<unary>(<number>) ; np.<binary>(<number>, <number>) ; np.float32(<number>)
        ; np.median(<array>) ; np.clip(<number>, -1, 2.5) ; {'p': 1, 'z': <number>}.get(<text>, 0)
    """,
    "integer": """(<integer> <bitwise> <integer>) ; (<integer> <bitwise> <integer>) ; (~<integer>)
        ; int(<number>) ; round(<number>) ; math.floor(<number>) ; math.ceil(<number>)
        ; len(<sequence>) ; (<integer> ** (<integer> % 5))
        ; sum(a.record[k] != b.record[k] for k in KEYS) ; np.argmax(<array>) ; bool(<test>)
    """,
    "test": """<comparison> ; <comparison> ; <comparison> ; <number> ; <sequence> ; (not <test>)
        ; (<test> and <test>) ; (<test> or <test>) ; any(<iterable>) ; all(<iterable>)
        ; isinstance(<number>, <class>) ; (type(<number>) is <class>) ; math.isnan(<number>)
        ; (<number> is <number>) ; (<list> is <list>) ; (<array> > <number>).any()
    """,
    "comparison": """<number> <order> <number> ; <number> <order> <number>
        ; <number> <order> <number> <order> <number> ; <text> == <text> ; <text> != <text>
        ; <text> in {'p', 'z'} ; <text> not in ('NN', <text>) ; <text> in RATES ; <text> == <number>
        ; <number> in <sequence> ; <number> in {1, 2.5, 0.1} ; <number> in {<number>, 2}
        ; <list> <order> <list> ; <tuple> <order> <tuple> ; <sequence> == <sequence>
    """,
    "text": "(<text> if <test> else <text>) ; (<text> or <text>)",
    "sequence": "<list> ; <tuple>",
    "list": """(<list> + <list>) ; <list>[<slice>] ; [<number>, <number>] ; list(<iterable>)
        ; sorted(<iterable>) ; sorted(<list>, key=abs, reverse=True) ; (<list> * 2)
        ; [v <arithmetic> <number> for v in <sequence>] ; [v for v in <list> if v <order> <number>]
    """,
    "tuple": "(<number>, <number>) ; (<tuple> + <tuple>) ; <tuple>[<slice>] ; tuple(<iterable>)",
    "iterable": """<sequence> ; <sequence> ; <array> ; range(<integer> % 4) ; reversed(<sequence>)
        ; (v <arithmetic> <number> for v in <iterable>) ; (v for v in <sequence> if <test>)
        ; (p - q for p, q in zip(<iterable>, <iterable>)) ; (p * q for p in <list> for q in <tuple>)
        ; (i * v for i, v in enumerate(<iterable>)) ; map(abs, <iterable>)
        ; (v * RATES.get(k, 1) for k, v in @.record.items() if k != 'kind') ; RATES.values()
    """,
    "array": """(<array> <arithmetic> <array>) ; (<array> <arithmetic> <number>) ; abs(<array>)
        ; (<number> - <array>) ; (<array> <order> <array>) ; np.<unary>(<array>) ; <array>[::-1]
        ; np.<binary>(<array>, <number>) ; np.where(<array> > 0, <array>, <number>)
        ; np.array([<number>, <number>, <number>]) ; <array>.astype(float) ; np.cumsum(<array>)
    """,
    "statement": """$ = <number> ; $ <arithmetic>= <number> ; s, t = <number>, s ; s, t = <tuple>
        ; if <test>:{<statement>} ; if <test>:{<statement>}else:{<statement>}
        ; if <test>:{return <number>} ; if <comparison>:{raise ValueError(f'{s:.2f}')}
        ; for v in <iterable>:{$ += v} ; for v in <iterable>:{if v <order> $:{break}$ = v}
        ; for v in <sequence>:{if <test>:{continue}<statement>}else:{t = <number>}
        ; for i in range(3):{<statement>} ; i = 0{}while i < 3 and <test>:{i += 1{}t -= i}
        ; z = list(<list>){}y = z{}z.append(<number>){}y[0] = <number>{}$ = sum(z)
        ; z = np.zeros(3){}y = z[1:]{}z[<integer>] = <number>{}y += <number>{}$ = z.sum()
        ; g = (v + s for v in <sequence>){}s = <number>{}t = sum(g){}t += sum(g)
        ; def inner(p, q=2):{return p * q + s}s = <number>{}t = inner(<number>)
        ; if <test>:{u = <number>}t = u if <test> else t
    """,
}
TOKENS = {
    "arithmetic": "+ ; - ; * ; + ; - ; * ; / ; // ; %",
    "bitwise": "+ ; - ; * ; // ; % ; & ; | ; ^ ; >>",
    "order": "< ; <= ; == ; != ; > ; >=",
    "extremum": "min ; max",
    "libm": "sin ; cos ; exp ; log ; tanh ; log1p ; fabs ; radians ; acos",
    "class": "int ; float ; bool ; np.float64 ; np.float32",
    "slice": "1: ; :-1 ; ::-1 ; :2 ; @.n: ; -2:@.n ; ::2",
    "reduction": "sum ; max ; min ; mean ; std ; any ; prod",
    "unary": "abs ; sqrt ; square ; sign ; floor ; isnan ; negative",
    "binary": "maximum ; minimum ; add ; multiply ; fmax ; less",
}
HELPER = "def helper(p, q=0.5):\n    return p - q if p > q else q\n"


def choose(rng, alternatives):
    return rng.choice(alternatives.split(";")).strip()


def expand(rng, symbol, depth):
    if symbol in TOKENS:
        template = choose(rng, TOKENS[symbol])
    elif symbol in TERMINALS and (depth <= 0 or rng.random() < 0.25):
        template = choose(rng, TERMINALS[symbol])
    elif depth <= 0 and symbol in ("statement", "iterable"):
        template = "$ += <number>" if symbol == "statement" else "<sequence>"
    else:
        template = choose(rng, PRODUCTIONS[symbol])
    return re.sub(r"<([a-z]+)>", lambda match: expand(rng, match[1], depth - 1), template)


def generate_source(rng):
    """The source of a module that defines ``distance``."""
    statements = [expand(rng, "statement", 3) for _ in range(rng.randrange(3))]
    result = expand(rng, "number", 3) + " + s - t" * bool(statements)
    body = "{}".join(["s = a.x", "t = 1", *statements, f"return {result}"])
    if len(body) > MAX_BODY_LENGTH:
        return generate_source(rng)
    body = re.sub("[@$]", lambda match: rng.choice("ab" if match[0] == "@" else "st"), body)
    lines = [HELPER, "def distance(a, b):\n    "]
    blocks = []  # For each open brace, whether it is a block and not a display.
    for previous, token in zip([""] + (tokens := re.split("([{}])", body)), tokens, strict=False):
        is_block = token == "{" and previous.endswith(":")
        if token == "{":
            blocks.append(is_block)
        elif token == "}":
            is_block = blocks.pop()
        lines.append("\n" + "    " * (1 + sum(blocks)) if is_block else token)
        if token == "}" and not is_block and not previous:
            lines[-3:] = ["\n" + "    " * (1 + sum(blocks))]
    source = "".join(lines)
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<fuzz>", "exec")
    except SyntaxError:  # As an assignment expression in the iterable of a comprehension.
        return generate_source(rng)
    return source


def generate_items(rng, count):
    """Items that mostly have the same field types, with a few outliers of a few kinds."""
    outliers = rng.sample(RARE_NUMBERS, 2)
    common = rng.choice([FLOATS, FLOATS, INTEGERS, FLOATS + INTEGERS])
    dtype = rng.choice([np.float64, np.float64, np.float32, np.int64, np.uint8, np.bool_])
    pair_class = rng.choice([tuple, tuple, Point._make])

    def is_rare():
        return rng.random() < 0.06

    def get_number(pool=common):
        if is_rare():
            return rng.choice(outliers)
        return rng.uniform(-4, 4) if pool is FLOATS and rng.random() < 0.3 else rng.choice(pool)

    def get_text():
        rare = [None, math.nan, Mode.CAR, Caseless("P"), np.str_("z")]
        return rng.choice(rare if is_rare() else TEXTS)

    def make_item():
        tags = [get_number() for _ in range(rng.randrange(4))]
        record = {"u": get_number(), "v": get_number(), "kind": get_text()}
        item = (Express if is_rare() else Parcel)(
            x=get_number(),
            y=get_number(),
            n=get_number(INTEGERS),
            text=get_text(),
            tags=rng.choice([None, tuple(tags), Reversed(tags), np.ones(2)]) if is_rare() else tags,
            pair=(list if is_rare() else pair_class)([get_number(), get_number()]),
            row=np.array([rng.choice(FLOATS[:-1]) for _ in range(3)]).astype(dtype),
            record={"w": 1.5, **record} if is_rare() else record,
            depot=rng.choice(DEPOTS),
            color=rng.choice(list(Color)),
            optional=rng.choice([None, get_number()]),
        )
        if is_rare():
            item.get_cost = lambda scale=0: 77
        if is_rare():
            item.rate = 0.5
        return item

    return [make_item() for _ in range(count)]


def compare_pairs(function, items, centers, tolerance=0.0, rows=slice(None)):
    """The number of pairs that Python can compute, of those that ran compiled, and the mismatches.

    A pair that compiled code computes although Python raises is a mismatch.
    """
    distance = compiled(function)
    selected = items[rows]
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        mock.patch("kmeans.distances.compiler.program.call_python", return_value=FAULT),
    ):
        try:
            matrix = distance.pairwise(distance.encode(items)[rows], distance.encode(centers))
        except FunctionError:
            matrix = np.full((len(selected), len(centers)), FAULT)
    mismatches = [str(w.message) for w in caught if "the compiler raised" in str(w.message)]
    counts = Counter()
    for (row, column), actual in np.ndenumerate(matrix):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = math.ldexp(function(selected[row], centers[column]), 0)
        except Exception:
            expected = math.nan
        counts["valid"] += math.isfinite(expected)
        counts["compiled"] += bool(actual != FAULT)
        if actual != FAULT and not math.isclose(actual, expected, rel_tol=tolerance):
            mismatches.append(f"{actual} != {expected} for {selected[row]!r}, {centers[column]!r}")
    return counts, mismatches


def run_seed(seed):
    """The pair counts for one generated function, and a report of its mismatches, if any."""
    rng = random.Random(seed)
    source = generate_source(rng)
    scope = dict(GLOBALS)
    with warnings.catch_warnings(action="ignore"):
        exec(source, scope)
        items = generate_items(rng, 14)
        centers = items if rng.random() < 0.7 else generate_items(rng, 8)
    # The last bit of a square or a root may differ from that of libm's `pow`.
    tolerance = 1e-6 if "**" in source else 0.0
    counts, mismatches = compare_pairs(scope["distance"], items, centers, tolerance)
    return counts, mismatches and f"seed {seed}\n{source.removeprefix(HELPER)}\n{mismatches[0]}"


if __name__ == "__main__":
    first_seed, seed_count = map(int, sys.argv[1:])
    totals = Counter()
    for current_seed in range(first_seed, first_seed + seed_count):
        pair_counts, report = run_seed(current_seed)
        totals.update(pair_counts, functions=1, mismatches=bool(report))
        if report:
            print(report, end="\n\n", flush=True)
    print(dict(totals))
