"""Importing `pyspark.streaming` by its new name says why it is not there."""

from nbmapreduce.spark.refusals import STREAMING, not_offered

raise not_offered("pyspark.streaming", STREAMING)
