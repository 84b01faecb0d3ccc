"""Importing `pyspark.sql.types` by its new name says why it is not there."""

from nbmapreduce.spark.refusals import SQL, not_offered

raise not_offered("pyspark.sql.types", SQL)
