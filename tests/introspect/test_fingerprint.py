"""The identity of code, and of the classes whose tokens are made from it."""

import os
import subprocess
import sys

import pytest

from nbmapreduce.closures import classes
from nbmapreduce.introspect.fingerprint import fingerprint

FUNCTION = """
def f(word: str, limit=3):
    class Seen:
        count: int = 0
    return word[1:2] in {"a", "an", "the", "of", "and"} and len(word) > limit
"""
CLASS = """
import dataclasses

@dataclasses.dataclass
class Word:
    text: str

    def is_common(self):
        return self.text[1:2] in {"a", "an", "the", "of", "and"}
"""
PLAIN_CLASS = """
class Word:
    def is_common(self, text):
        return [part in {"a", "the"} for part in (text, (1, 2.5, None))]
"""


def defined(source, name="f", filename="<cell>"):
    names = {"__name__": "__main__"}
    exec(compile(source, filename, "exec"), names)
    return names[name]


def test_comments_lines_and_the_file_make_no_difference():
    moved = "\n" * 300 + FUNCTION.replace("    return", "    # why\n\n    return")
    first, second = defined(FUNCTION), defined(moved, filename="<another cell>")
    assert fingerprint(first.__code__) == fingerprint(second.__code__)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("lambda x: x + 1", "lambda x: x + 1.0"),
        ("lambda x: x * 0.0", "lambda x: x * -0.0"),
        ("lambda x: x.low", "lambda x: x.high"),
        ("lambda x: x[1:2]", "lambda x: x[1:3]"),
        ("lambda x: x in {1}", "lambda x: x in ('1',)"),
        ("lambda *x: x", "lambda **x: x"),
        ("lambda x: lambda: x + 1", "lambda x: lambda: x + 2"),
        ("(lambda a: lambda: a)(0)", "(lambda b: lambda: b)(0)"),
        pytest.param(f"lambda: 0x{'f' * 5000}", f"lambda: 0x{'e' * 5000}", id="long ints"),
    ],
)
def test_other_code_has_another_fingerprint(first, second):
    assert fingerprint(eval(first).__code__) != fingerprint(eval(second).__code__)


def test_a_new_process_with_another_hash_seed_agrees():
    script = f"""{FUNCTION}{CLASS}
from nbmapreduce.closures import classes
from nbmapreduce.introspect.fingerprint import fingerprint
print(fingerprint(f.__code__), classes.fingerprint(Word))"""
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(printed) == 1


def test_a_class_token_follows_its_methods():
    same, again, edited = (
        classes.fingerprint(defined(source, "Word"))
        for source in (CLASS, "\n\n" + CLASS, CLASS.replace("1:2", "1:3"))
    )
    assert same == again != edited


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Bytecode differs between versions")
def test_a_class_keeps_the_token_that_stored_records_have():
    assert classes.fingerprint(defined(PLAIN_CLASS, "Word")) == "Word:bb613c33976cd2d6"
