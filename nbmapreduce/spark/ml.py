"""Importing `pyspark.ml` by its new name says why it is not there."""

from nbmapreduce.spark.refusals import MLLIB, not_offered

raise not_offered("pyspark.ml", MLLIB)
