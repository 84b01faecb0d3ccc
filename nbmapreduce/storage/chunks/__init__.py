"""Chunks: their bytes, their records and their replicas."""
