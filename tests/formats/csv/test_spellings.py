"""The quick ways to a column's spellings agree with the general one."""

from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from nbmapreduce.formats.csv import spellings
from nbmapreduce.formats.csv.spellings import Spelling, number_spellings, short_number_spellings
from nbmapreduce.formats.tables.arrays import texts

numbers = st.from_regex(r"[-+]?[019]{0,4}([.,][05]{1,3})?", fullmatch=True)
cells = numbers | st.sampled_from(["NA", "x", " 1", "1e999", "nan", "true", "-999", "\u22121"])


def decisive(seen):
    """Without a doubtful spelling where a certain one, whose pattern covers it, is present."""
    if Spelling.INTEGER in seen:
        seen.discard(Spelling.MISSING)  # such as -999
    if seen & {Spelling.POINT, Spelling.POINT_GROUPS}:
        seen.discard(Spelling.POINT_OR_THOUSANDS)
    if seen & {Spelling.COMMA, Spelling.COMMA_GROUPS}:
        seen.discard(Spelling.COMMA_OR_THOUSANDS)
    return seen


@settings(max_examples=200)
@given(
    st.lists(cells, min_size=1, max_size=8),
    st.sampled_from([("", "NA"), ("", "-999")]),
    st.booleans(),
)
def test_quick_spellings(column, missing, past_text):
    def found(values):
        seen = {spelling for spelling, _ in number_spellings(values, missing, past_text)}
        if Spelling.TEXT in seen and not past_text:  # nothing else matters then
            return seen & {Spelling.TEXT, Spelling.TEXT_AMID_NUMBERS}
        return decisive(seen)

    array = texts(["sliced off", *column])[1:]
    quick = found(column), found(array)
    with mock.patch.object(spellings, "_evident_spellings", return_value=None):
        general = found(array)
    assert quick == (general, general)
    short = short_number_spellings({"other": texts(["-0.5"] * len(array)), "it": array}, missing)
    assert "it" not in short or decisive(set(short["it"])) == general
