"""Chunks, manifests, tags and indexes, written once over `volumes.volume.Volume`.

A save begins in `sink`, and a load in `source`. A tag's records lie in `chunks`, which its
`manifest` lists, and each file is copied to several `volumes`. `backend` is one process's way to
those volumes, `tags` keeps the versions, and `upkeep` replaces lost copies and deletes garbage.

The master uses the modules that handle metadata, so only `chunks`, `source`, `sink` and the
`index` modules may import pyarrow or pickle. docs/storage.md describes the format.
"""
