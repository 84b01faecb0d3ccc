"""A group's values act the same in memory and on disk, or the job fails."""

import copy
import json
import random

import pytest

import nbmapreduce as mr

N = 6000


def edits_in_a_loop(rows):
    for row in rows:
        row["price"] *= 2


def edits_backwards_and_looks_around(rows):
    for position, row in enumerate(reversed(rows)):
        row["price"] = min(other["price"] for other in rows) if position == 3000 else -position


def edits_parts_that_it_held(rows):
    best, tags = max(rows, key=lambda row: row["price"]), rows[5]["tags"]
    some = [row for row in rows if row["price"] % 2]
    sum(1 for _ in rows)
    best["price"] = -1
    tags.append("late")
    for row in some:
        row["odd"] = True


def sorts(rows):
    first = rows[0]
    rows.sort(key=lambda row: row["price"] % 10, reverse=True)
    first["tags"].append("was first")


def uses_list_methods(rows):
    rows.insert(7, rows.pop())
    rows.remove(rows[3000])
    rows[-2] = {"price": rows.index(rows[4000]), "tags": [rows.count(rows[1])]}
    rows += [{"price": n, "tags": []} for n in range(1500)]
    rows.reverse()
    del rows[10:5000:3], rows[0]
    rows[2:4] = []
    rows.append({"price": isinstance(rows, list), "tags": [str(rows)[:40], rows < rows]})


def assigns_in_turn(rows):
    for position, row in enumerate(rows):
        rows[position] = {**row, "rank": position}


def edits_copies(rows):
    copy.deepcopy(rows)[0]["price"] = "deep"
    rows.copy()[1]["price"] = "shallow"
    sorted(rows, key=lambda row: -row["price"] if row["price"] != "shallow" else 0)[0].clear()


def rows():
    return [{"price": n * 7 % N, "tags": ["x" * 200]} for n in range(N)]


def on_disk(edit):
    def reducer(key, values):
        edit(values)
        yield type(values) is not list, [dict(row) for row in values]

    with mr.inline(memory="256KB"):
        pairs = mr.from_items([(0, row) for row in rows()], 12)
        [(spilled, result)] = pairs.map_reduce(None, reducer, partitions=1).collect()
    assert spilled
    return result


@pytest.mark.parametrize(
    "edit",
    [edits_in_a_loop, edits_parts_that_it_held, sorts, uses_list_methods, assigns_in_turn]
    + [edits_backwards_and_looks_around, edits_copies, lambda rows: rows.clear()],
)
def test_values_on_disk_act_as_a_list(edit):
    expected = rows()
    edit(expected)
    assert on_disk(edit) == expected


def removes_in_a_loop(rows):
    for row in rows:
        if row["price"] == 7:
            rows.remove(row)


@pytest.mark.parametrize(
    "edit", [removes_in_a_loop, lambda rows: random.Random(1).shuffle(rows), json.dumps]
)
def test_what_cannot_work_on_disk_is_refused(edit):
    with pytest.raises(mr.MapReduceError, match=r"list\(values\)"):
        on_disk(edit)


def test_a_group_on_disk_is_copied_for_each_joined_row_and_keeps_its_edits():
    def marked(both):
        values, mark = both
        values.sort(reverse=True)
        values.append(mark)
        return values

    with mr.inline(memory="256KB"):
        groups = mr.from_items(range(30_000), 4).key_by(lambda n: 0).group_by_key(1)
        joined = groups.join(mr.from_items([(0, -1), (0, -2)]), partitions=1)
        assert joined.values().map(marked).collect() == [
            [*reversed(range(30_000)), mark] for mark in (-1, -2)
        ]
