from hypothesis import given
from hypothesis import strategies as st

from nbmapreduce.runtime.commands.streaming import KeySplit

FIELD = st.sampled_from([b"", b"a", b"\xff z"])


@given(st.sampled_from([(2, 2), (1, 3)]), st.sampled_from([b"\t", b"::"]), st.data())
def test_a_line_is_cut_at_its_first_separator(widths, separator, data):
    fields = st.lists(FIELD, min_size=widths[0], max_size=widths[1])
    lines = data.draw(st.lists(fields.map(separator.join), min_size=1, max_size=5))
    pairs = KeySplit(separator)(b"\n".join([*lines, b""]))
    assert pairs.rows() == [line.partition(separator)[::2] for line in lines]
