"""What to tell someone who calls a Dataset's method by its name in PySpark, Dask bag or pandas."""

import difflib
from collections.abc import Iterable

from nbmapreduce.core.errors import UsageError

# Names that differ from ours only in case and underscores, as `flatMap` does, need no entry.
_OURS = {
    "head()": "show display printSchema",
    "describe()": "info dtypes schema columns summary stats std var stdev variance median quantile",
    "collect()": "compute tolist to_list",
    "count()": "shape size len",
    "take(1)": "isEmpty empty",
    "take(n)": "iloc",
    "filter(function)": "where lookup query loc remove dropna",
    "map(function)": "apply applymap starmap withColumn assign fillna astype",
    "map(function), giving a new dict": "rename withColumnRenamed",
    "flat_map(function)": "flatten explode",
    "select(*columns)": "pluck drop",
    "key_by(key).group_by_key()": "groupby",
    "key_by(key).aggregate_by_key(zero, step, merge)": "foldby agg pivot_table",
    "aggregate_by_key(zero, step, merge)": "combineByKey foldByKey",
    "aggregate(zero, step, merge)": "fold reduction treeAggregate",
    "reduce(function)": "treeReduce",
    "most_common(key=...), or frequencies() for a Dataset": "value_counts countByValue mode",
    "keys().frequencies().to_dict()": "countByKey",
    "distinct()": "unique drop_duplicates",
    "distinct().count()": "nunique countApproxDistinct",
    "sort(key)": "sortBy sortByKey sort_values orderBy sorted",
    "top(n, key)": "topk nlargest",
    "bottom(n, key)": "takeOrdered nsmallest",
    "join(other, on=...)": "merge",
    'join(other, how="left")': "leftOuterJoin",
    'join(other, how="right")': "rightOuterJoin",
    'join(other, how="outer")': "fullOuterJoin",
    'join(other, how="anti")': "subtractByKey",
    "cogroup(other)": "groupWith",
    "key_by(key).join(other.key_by(key))": "intersection intersect",
    'key_by(key).join(other.key_by(key), how="anti")': "subtract exceptAll",
    "with_index().join(other.with_index())": "zip",
    "with_index().top(n, key=lambda pair: pair[0])": "tail",
    "product(other)": "cartesian crossJoin",
    "union(other)": "concat append unionAll",
    "sample(fraction)": "random_sample",
    "with_index()": "zipWithIndex zipWithUniqueId enumerate reset_index",
    "map_partitions(function)": "glom mapPartitionsWithIndex foreachPartition",
    "partitions": "getNumPartitions npartitions",
    "repartition(partitions)": "coalesce",
    "cache()": "persist",
    "uncache()": "unpersist",
    "to_dict()": "collectAsMap",
    "to_pandas()": "toDF to_dataframe",
    "a for loop over the Dataset": "foreach toLocalIterator iterrows itertuples",
    "histogram(key=...)": "hist plot",
    "explain()": "toDebugString visualize",
    "write_text(path)": "saveAsTextFile to_textfiles",
    "write_csv(path)": "to_csv write",
    "write_jsonl(path)": "to_json",
    "write_parquet(path)": "to_parquet",
    "save(tag)": "saveAsPickleFile saveAsTable to_pickle",
}


class NoSuchMethod(UsageError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


def no_such_method(name: str, methods: Iterable[str]) -> NoSuchMethod:
    message = f"A Dataset has no {name!r}."
    if name.startswith("_"):  # Python or a notebook is asking, not a person
        return NoSuchMethod(message)
    known = {_bare(other): ours for ours, others in _OURS.items() for other in others.split()}
    known |= {_bare(method): method for method in methods if not method.startswith("_")}
    if _bare(name) in known:
        return NoSuchMethod(f"{message} Use {known[_bare(name)]}.")
    near = difflib.get_close_matches(_bare(name), known, 1, 0.8)
    advice = f"Did you mean {known[near[0]]}?" if near else f"For a column, use select({name!r})."
    return NoSuchMethod(f"{message} {advice}")


def _bare(name: str) -> str:
    return name.replace("_", "").lower()
