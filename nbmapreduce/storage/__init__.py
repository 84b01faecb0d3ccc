"""Chunks, manifests, tags and indexes, written once over `volumes.volume.Volume`.

The master uses the modules that handle metadata, so only `chunks`, `source`, `sink` and the
`index` modules may import pyarrow or pickle. docs/storage.md describes the format.
"""
