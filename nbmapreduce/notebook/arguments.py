"""A magic's first line: its flags, and the Dataset that its inputs name."""

import argparse
import keyword
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import nbmapreduce as mr
from nbmapreduce.core.errors import InputError, UsageError
from nbmapreduce.views.text import shorten

if TYPE_CHECKING:
    from nbmapreduce.api.dataset.dataset import Dataset
    from nbmapreduce.api.dataset.readers import FileInput

EXPRESSION = re.compile(r"[\w.]*[(\[]")  # range(10), lines[:5], [1,2]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        usage = " ".join(self.format_usage().split())
        raise UsageError(f"{message}.\n{usage}")


def job_parser(magic: str) -> argparse.ArgumentParser:
    # argparse passes `prog` through % formatting in some places only, so it holds no % sign.
    parser = Parser(
        magic,
        f"%%%%{magic} INPUT... [-o NAME]{'' if magic == 'map' else ' [-r N]'} "
        "[--lazy] [--inline] [--trace] [--skip-bad-records N] [--checkpoint NAME] "
        "[--on-change redo|keep] [--encoding NAME]"
        + ("" if magic == "map" else " [--no-check-merges]"),
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a variable (Dataset, list, range, DataFrame), a path or glob, or tag:NAME",
    )
    add(
        "-o",
        dest="output",
        type=variable_name,
        metavar="NAME",
        help="bind the cached result to NAME",
    )
    if magic != "map":
        add("-r", dest="partitions", type=_positive, metavar="N", help="use N reduce tasks")
    add("--lazy", action="store_true", help="declare the job without running it")
    add("--inline", action="store_true", help="run in the kernel, where breakpoint() works")
    add("--trace", action="store_true", help="also step through the job on a few records")
    add(
        "--skip-bad-records",
        type=whole_number,
        metavar="N",
        help="leave out up to N records that fail",
    )
    add("--checkpoint", metavar="NAME", help="keep the result in the store, and resume from it")
    add(
        "--on-change",
        choices=["redo", "keep"],
        help="what a checkpoint does with its partitions after an edit to the code",
    )
    add("--encoding", metavar="NAME", help="read the input files in this encoding, such as cp1252")
    if magic != "map":
        add(
            "--no-check-merges",
            dest="check_merges",
            action="store_false",
            help="run a combiner even if it changes the answer",
        )
    add("-h", "--help", action="store_true", help="show this help")
    parser.set_defaults(partitions=None, check_merges=True)
    return parser


def split_line(line: str) -> list[str]:
    """Words as a shell finds them. Where paths are written with backslashes, none escapes."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = lexer.escape.replace(os.sep, "")
    words = []
    try:
        for word in lexer:
            if word == "#":
                break
            words.append(word)
    except ValueError:
        raise UsageError(f"A quotation mark is not closed, or a backslash ends: {line}") from None
    return words


def variable_name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be the name of a variable")
    return text


def whole_number(text: str, least: int = 0) -> int:
    if not (text.isascii() and text.isdigit() and int(text) >= least):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
    return int(text)


def _positive(text: str) -> int:
    return whole_number(text, least=1)


def read_inputs(words: list[str], names: Mapping[str, Any], encoding: str | None) -> "Dataset":
    from nbmapreduce.api.dataset.readers import union_of

    return union_of([_input(word, names) for word in words], encoding)


def _input(word: str, names: Mapping[str, Any]) -> "Dataset | FileInput":
    from nbmapreduce.api.dataset.readers import FileInput

    if word.startswith("tag:"):
        return mr.load(word.removeprefix("tag:"))
    if (dataset := _variable(word, names.get(word))) is not None:
        return dataset
    if word.isidentifier() and not os.path.exists(word):
        if word in names:
            raise UsageError(
                f"The variable {word} is a {type(names[word]).__name__}. An input is a Dataset, "
                "a list, a range, a DataFrame, a path or tag:NAME."
            )
        raise InputError(
            f"There is no variable {word}, and no such file or folder in {os.getcwd()}. "
            "Has the cell that defines it been run?"
        )
    try:
        return FileInput.of(word)
    except InputError as error:
        if not EXPRESSION.match(word):
            raise
        raise InputError(
            f"{error} An input is not evaluated: give an expression a name first, as in "
            "numbers = range(10), and use that name."
        ) from None


def _variable(name: str, value: Any) -> "Dataset | FileInput | None":
    """None for a value that holds no records, so that a file of the same name may be meant."""
    from nbmapreduce.api.dataset.dataset import Dataset
    from nbmapreduce.api.dataset.readers import FileInput

    if isinstance(value, Dataset):
        return value
    if isinstance(value, str | os.PathLike):
        try:
            return FileInput.of(value)
        except (InputError, OSError) as error:
            raise InputError(
                f"The variable {name} is taken as a path. {shorten(str(error), 300)} "
                f"If it holds the text itself, use a list such as {name}.splitlines()."
            ) from None
    if hasattr(type(value), "to_list"):  # a Series: an Arrow stream too, but not of rows
        return mr.from_items(value.to_list())
    if hasattr(type(value), "__arrow_c_stream__"):
        return mr.from_arrow(value)
    if isinstance(value, Mapping):
        return mr.from_items(value.items())
    if isinstance(value, Iterator) and not (value := list(value)):
        raise UsageError(
            f"The variable {name} is an iterator with nothing left, perhaps because this cell "
            f"has read it before. Make it again, as a list."
        )
    return mr.from_items(value) if hasattr(type(value), "__iter__") else None
