"""Every entry of the table of operations, against the Python source that names it."""

import json
import re
from collections import Counter, namedtuple
from dataclasses import make_dataclass
from functools import partial
from math import prod
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from nbmapreduce.compiler import python
from nbmapreduce.compiler.execute.dispatch import Dispatcher
from nbmapreduce.compiler.ops import TABLE
from nbmapreduce.compiler.vectors.arrays import Arrays
from nbmapreduce.compiler.vectors.documents import JsonFields
from nbmapreduce.compiler.vectors.keyed import Tuples
from nbmapreduce.compiler.vectors.lazy import Objects, Stored
from nbmapreduce.compiler.vectors.nested import Instances
from nbmapreduce.compiler.vectors.vector import Constant
from nbmapreduce.records import codec
from tests.compiler import awkward
from tests.compiler.harness import exact

SIZE = 40
PATTERNS = [
    r"a", r"[a-z']+", r"\w+", r"\W+", r"\s+", r"\d", r"\b\w+\b", r"[^a-z]", r"(?i)the|k", r"^a.*b$",
    r"(a|b){2,}", r"\bab?\b", r"(?i)[a-z]+", r"\S+\s\S+", r"(?a)\w+", r"(?m)^a$", r".+", r"a*?b",
    r"(a)\1", r"a(?=b)", r"\Ba", r"", r"\d+\Z", r"(?s).", r"[^\s\S]", r"(?x) a  b", r"(?i:a)b",
    r"(\w+)[ ,](\w*)", r"^(\d+|-)(\.\d+)?", r"(?P<a>\S+?)(?P<b>,| )(.*)$", r"(.*?) (a|ab)?",
    r"(.*),(.)", r"(a{1,2})(?:b|(,))", r"(.+?)b", r"([^ ]{2})(-)?",
]  # fmt: skip

TEMPLATES = ["%s", "%d é", "%s-%d", "%s%s", "%%s", "%5s", "{}", "{} {}", "<{}{}|{}>", "{{}}", "{0}"]
FORMATS = ["%Y-%m", "%a %H", "%H:%M", "%S", "%%", "%", ""]
TEXTS = {  # for operations that take only certain constants
    "field({}, {})": ["a", "b", "year", "day", "hour", "second", "weekday", "shape"],
    "{} % {}": [*TEMPLATES[:6], "%03d", "%2d:%02d"],
    "{}.format({})": TEMPLATES[6:],
    "{}.format({}, {})": TEMPLATES[6:],
    "{}.format({}, {}, {})": TEMPLATES[6:],
    "{}.strftime({})": FORMATS,
    "format({}, {})": [*FORMATS, "03d", "03d", "4", "d", ".2f", ".1f", ".9f"],
}
ANY = {"{} + {}": ["list"], "{} in {}": ["int", "str", "tuple"]}
Point = namedtuple("Point", "a b")
Box = make_dataclass("Box", ["a", "b"])


def scalar_maker(random, name="scalar"):
    makers = {
        "int": [awkward.integer],
        "float": [awkward.real],
        "bool": [lambda random: random.random() < 0.5],
        "str": [awkward.text, partial(awkward.text, unicode=False)],
    }
    makers["number"] = makers["int"] + makers["float"]
    return random.choice(makers[name if name in makers else random.choice(list(makers))])


def constant(random, name):
    words = [random.choice(awkward.WORDS + awkward.UNICODE[:3]) for _ in range(3)]
    keys = random.choice([words, [1, 2, 7], ["a", 1], [(0, "a"), (2, "b"), (7, "a")]])
    options = {
        "int": [0, 1, 2, 2, 3, -1, -2, 2**40],
        "bound": [None, 0, 1, 3, -1, -2, 2**40],
        "bool": [True, False],
        "str": ["a", "b", "a", " ", ",", "", "03d", *words],
        "tuple": [tuple(words), (1, 2.5, "a"), (1, 2), ("a", "b")],
        "list": [words, [(1.0, 2.0), (3.0, 4.0)]],
        "dict": [dict(zip(keys, values, strict=False)) for values in (words, [1, 2, 3], [1, None])],
        "container": [set(keys), keys, tuple(keys), dict.fromkeys(keys)],
        "pattern": [re.compile(pattern) for pattern in PATTERNS],
    }
    options["dtype"] = ["<f8", "<i8", "|b1"]
    options["types"] = [(int,), (str, tuple), (list,), (Point,), (Box, float)]
    options["number"] = [0, 0, 0.0, -0.0, 3, 0.5]
    options["moment"] = [awkward.time(random), awkward.time(random).date()]
    options["dict"].append(str.maketrans("aT", "b\x00", ",."))
    return random.choice(options[name])


def array_argument(random, operation):
    shape = random.choice([(), (), (3,), (3,), (3,), (40,), (3, 3), (1,)])
    dtype = random.choice([float, float, float, int, bool])
    make = random.choice([awkward.real, *[lambda random: random.uniform(0.1, 3)] * 4])
    items = awkward.column(random, awkward.integer if dtype is int else make, SIZE * prod(shape))
    if dtype is not float and random.random() < 0.7:
        items = [random.randrange(3) for _ in items]
    values = list(np.array(items).astype(dtype).reshape(SIZE, *shape))
    if random.random() < 0.2:
        return Constant(values[0], SIZE), values[:1] * SIZE
    return Arrays(np.array(values)), values


def argument(random, name, lengths, operation, of_arrays=False):
    """A vector that fits the name, and its values."""
    if operation.startswith("bisect") and name.startswith("="):
        cuts = [scalar(random) for scalar in [scalar_maker(random, "number")] * random.randrange(5)]
        cuts = {"=list": list, "=tuple": tuple}[name](random.choice([sorted, sorted, list])(cuts))
        return Constant(cuts, SIZE), [cuts] * SIZE
    if name == "tuples":
        lists, values = argument(random, "list", lengths, operation)
        return Tuples(lists), list(map(tuple, values))
    if operation == "list(zip(*{}))" and random.random() < 0.7:
        make, width = scalar_maker(random), random.randrange(4)
        values = [[[make(random) for _ in range(n + row)] for row in range(width)] for n in lengths]
        return Stored(codec.encode(values)).resolve(), values
    if name.startswith("="):
        texts = TEXTS.get(operation) if name == "=str" else None
        value = random.choice(texts) if texts else constant(random, name[1:])
        return Constant(value, SIZE), [value] * SIZE
    if operation.startswith("math.dist"):
        make, maker = scalar_maker(random, "number"), random.choice([tuple, list])
        values = [maker([make(random), make(random)]) for _ in range(SIZE)]
        if random.random() < 0.3:
            return Constant(values[0], SIZE), values[:1] * SIZE
        return Stored(codec.encode(values)).resolve(), values
    if name == "float" and operation == "{} ** {}":
        scales = random.choices([0, 0, -3, 490, 510, -500, -560], k=SIZE)
        values = [random.randrange(-(2**25), 2**25) * 2.0**scale for scale in scales]
        return Stored(pa.array(values)).resolve(), values
    if name == "any":
        name = random.choice(ANY.get(operation, ["list", "tuple", "int", "str"]))
        name = random.choice(["array", "array", "int", "float"]) if of_arrays else name
    if name == "array":
        return array_argument(random, operation)
    if (
        name == "tuple"
        and re.search(r" in |get|^\{\}\[\{\}\]$", operation)
        and random.random() < 0.5
    ):
        values = [(random.randrange(3), random.choice("ab")) for _ in range(SIZE)]
        return Stored(codec.encode(values)).resolve(), values
    if name == "letters":
        values = random.choices("abB 1", k=SIZE)
        codes = Stored(pa.array(list(map(ord, values))))
        return Dispatcher(JsonFields()).apply("chr({})", [codes]), values
    if name == "spans" and operation == "int({})":
        values = [str(random.randrange(10 ** random.randrange(9))) for _ in range(SIZE)]
        values[0] = random.choice(["007", "7", "1", "-1", ":", "1/", "é", "1 "])
        return Stored(pa.array(values)).resolve(), values
    if name == "spans":
        padded = [f"é{text}." for text in awkward.column(random, scalar_maker(random, "str"), SIZE)]
        padded = [text[1:] if text[1:].isascii() else text for text in padded] + ["xa."] * 5
        values = random.choices(padded, k=SIZE)
        ends = Constant(1, SIZE), Constant(-1, SIZE)
        cut = Dispatcher(JsonFields()).apply("{}[{}:{}]", [Stored(pa.array(values)), *ends])
        return cut, [value[1:-1] for value in values]
    first, second = scalar_maker(random, name), scalar_maker(random)
    if name == "list":
        if random.random() < 0.2:
            first = partial(lambda f, g, random: (f(random), g(random)), first, second)
        values = [[first(random) for _ in range(length)] for length in lengths]
    elif name in ("tuple", "objects"):
        second = random.choice([first, second])
        values = [(first(random), second(random)) for _ in range(SIZE)]
    elif name in ("dict", "documents"):
        values = [{"a": first(random), "b": second(random)} for _ in range(SIZE)]
    else:
        values = awkward.column(random, awkward.time if name == "time" else first, SIZE)
    if name == "time":
        values = random.choices(values[:9], k=SIZE)
        values = random.choice([values, [value.date() for value in values]])
    if name in ("dicts", "sets"):
        keys = random.choice([["a", "b", "é", ""], [0, 1, 2, 2**40], [(0, "a"), (1, "a"), (0, "")]])
        lists = [random.choices(keys, k=length) for length in lengths]
        maker = set if name == "sets" else Counter
        making = python.FUNCTIONS[maker] + "({})"
        made = Dispatcher(JsonFields()).apply(making, [Stored(codec.encode(lists))])
        return made, list(map(maker, lists))
    if name == "combined":
        sets = [argument(random, "sets", lengths[::step], operation) for step in (1, -1)]
        if random.random() < 0.5:
            captured = random.choice(
                [{"a", "é", "c"}, {0, 2, 5}, {(0, "a"), (2, "")}, {1.0}, set()]
            )
            sets[random.randrange(2)] = Constant(captured, SIZE), [captured] * SIZE
        symbol = random.choice("&|-^")
        made = Dispatcher(JsonFields()).apply(f"{{}} {symbol} {{}}", [each for each, _ in sets])
        return made, python.each(f"{{}} {symbol} {{}}", [v for _, v in sets], (True, True), SIZE)[0]
    if name == "instances":
        maker = random.choice([Point, Point, Box])
        columns = {field: awkward.column(random, first, SIZE) for field in "ab"}
        fields = {field: Objects(column) for field, column in columns.items()}
        return Instances(maker, fields, SIZE), list(map(maker, *columns.values()))
    if name == "objects":
        return Objects(values), values
    if name == "matches":
        pattern = re.compile(r"(?P<a>\d+)(?P<b>-)?")
        lines = [f"x{row}{'-' * (row % 2)}" for row in range(SIZE)]
        found = Dispatcher(JsonFields()).apply(
            "{}.search({})", [Constant(pattern, SIZE), Stored(pa.array(lines))]
        )
        return found.resolve(), list(map(pattern.search, lines))
    if name == "documents":
        values = [{"a": 1, "b": "x"} if row % 3 else {"b": row} for row in range(SIZE)]
        lines = Objects(list(map(json.dumps, values)))
        return Dispatcher(JsonFields(("a", "b"))).apply("json.loads({})", [lines]), values
    # A slice, since a kernel must respect an array's offset.
    array = (pa.array if name == "time" else codec.encode)(values[:3] + values)[3:]
    return Stored(array).resolve(), values


# test_dates.py has the texts that these need.
PARSERS = [operation for operation in TABLE if operation.startswith("datetime.")]
ENTRIES = [entry for name, entries in TABLE.items() if name not in PARSERS for entry in entries]
# The tests of whole functions have the values that these need.
ELSEWHERE = "with_field", "stored_field", "add_in_turn"
ENTRIES = [entry for entry in ENTRIES if getattr(entry.function, "__name__", "") not in ELSEWHERE]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda e: f"{e.operation} on {e.signature}")
def test_an_op_agrees_with_python_wherever_its_guard_passes(entry):
    random, checked = Random(entry.operation), 0
    of_arrays = "array" in entry.signature or entry.operation.startswith("numpy.")
    choosy = "=pattern" in entry.signature or re.search(
        "join|format|%|csv|index|mean|pop", entry.operation
    )
    choosy = choosy or {"=container", "=tuple", "=dict"} & {*entry.signature}
    choosy = choosy or (of_arrays and ("=" in "".join(entry.signature) or "[" in entry.operation))
    for _ in range(120 if choosy else 25):
        lengths = [random.choice([0, 1, 2, 2, 2, 2, 5]) for _ in range(SIZE)]
        made = [argument(random, n, lengths, entry.operation, of_arrays) for n in entry.signature]
        vectors, columns = zip(*made, strict=True)
        assert entry.accepts(vectors)
        with np.errstate(all="ignore"):
            outcome = entry.run(vectors)
        if outcome is None:
            continue
        found, doubtful = outcome[0].objects(), outcome[1]
        assert len(found) == SIZE
        for row in range(SIZE) if doubtful is None else np.flatnonzero(~doubtful):
            values = [column[row] for column in columns]
            with np.errstate(all="raise", under="ignore"):
                expected, _ = python.each(entry.operation, values, (False,) * len(values), 1)
            assert exact([found[row]]) == exact(expected), values
            if expected and isinstance(expected[0], re.Match):
                one = outcome[0].take(np.array([row]))
                groups = Dispatcher(JsonFields()).apply("{}.groups()", [one]).objects()
                assert groups == [expected[0].groups()], values
            checked += 1
    assert checked >= 10


@pytest.mark.parametrize(
    "operation",
    [
        "{}.lower()",
        "{}.upper()",
        "{}.casefold()",
        "{}.split()",
        "{}.strip()",
        "{}.isalpha()",
        "{}.isdigit()",
    ],
)
def test_text_kernels_on_every_character_of_the_basic_plane_that_has_a_case_or_is_a_space(
    operation,
):
    characters = [chr(code) for code in range(0x10000) if not 0xD800 <= code < 0xE000]
    special = [c for c in characters if c.lower() != c or c.upper() != c or not c.isalpha()][:6000]
    special += filter(str.isspace, characters)
    values = [f"{c}a{c}" for c in special] + special
    found = Dispatcher(JsonFields()).apply(operation, [Stored(pa.array(values))]).objects()
    assert found == python.each(operation, [values], (True,), len(values))[0]


@pytest.mark.parametrize("symbol", ["==", "<", ">="])
@pytest.mark.parametrize("longest", [9, 22, 60])
def test_texts_that_begin_alike_are_compared_to_their_ends(symbol, longest):
    texts = [("aé\0" * 20)[:size] + end for size in range(longest) for end in ("", "\0", "b")]
    left, right = (Random(seed).choices(texts, k=3000) for seed in (0, 1))
    operation, column = f"{{}} {symbol} {{}}", Stored(pa.array(left))
    for other in Stored(pa.array(right)), Constant(texts[-3], 3000):
        found = Dispatcher(JsonFields()).apply(operation, [column, other]).objects()
        assert found == python.each(operation, [left, other.objects()], (True, True), 3000)[0]


@pytest.mark.parametrize(
    "operation",
    ["{} ** 2", "{} ** 0.37", "math.log({})", "math.exp({})", "round({}, 2)", "{} % 0.7"],
)
def test_floats_agree_to_the_last_bit(operation):
    values = np.random.default_rng(0).uniform(0, 300, 20_000).round(5).tolist()
    constants = [
        float(text) if "." in text else int(text) for text in re.findall(r"[\d.]*\d", operation)
    ]
    name = re.sub(r"[\d.]*\d", "{}", operation)
    arguments = [Stored(pa.array(values)), *(Constant(value, len(values)) for value in constants)]
    assert name in TABLE
    found = Dispatcher(JsonFields()).apply(name, arguments).objects()
    assert found == python.each(operation, [values], (True,), len(values))[0]


@pytest.mark.parametrize("axes", [1, 2, 3, 20])
def test_distances_agree_to_the_last_bit(axes):
    random = np.random.default_rng(axes)
    points = random.normal(size=(2, 12_000, axes)) * 10.0 ** random.integers(-9, 9, (12_000, 1))
    points[:, :4000] = points[:, :4000].round(1)
    columns = points.tolist()
    arguments = [Stored(pa.array(column)) for column in columns]
    found = Dispatcher(JsonFields()).apply("math.dist({}, {})", arguments).objects()
    assert found == python.each("math.dist({}, {})", columns, (True, True), 12_000)[0]


def test_a_length_halfway_between_two_floats_is_left_to_python():
    m = 94_906_267  # by Euclid's formula, the length is odd and just over 2 ** 53
    sides = [Stored(pa.array([float(side)])).resolve() for side in (m * m - 10**10, 2 * m * 10**5)]
    assert TABLE["math.hypot({}, {})"][0].run(sides)[1].all()


@pytest.mark.parametrize("count", [3, 200, 9000])
def test_look_ups_in_tables_whose_keys_share_slots(count):
    random = Random(count)
    numbers = [random.randrange(-(10**12), 10**12) for _ in range(2 * count)]
    for keys in numbers, [f"{number:x}"[: number % 12] for number in numbers]:
        table, sought = (
            {key: at for at, key in enumerate(keys[:count])},
            random.choices(keys, k=20_000),
        )
        arguments = [Constant(table, len(sought)), Stored(pa.array(sought))]
        found = Dispatcher(JsonFields()).apply("{}.get({})", arguments).objects()
        assert found == list(map(table.get, sought))
