"""File formats: finding files, cutting them up, reading and writing.

| Folder | Holds |
|---|---|
| `files/` | Paths, streams and compression, and the cutting of files into a task's splits |
| `read/`, `csv/`, `workbooks/` | A reader for each format |
| `tables/` | Arrow tables to and from records |
| `write/` | A writer for each format, and the sink that commits their files |

To add a reader, write a class in `read/` with the two methods that `files/splits.py` describes:
`Format.plan` cuts files into pieces, in the notebook, and `Reader.read` turns pieces into batches,
in a task. `read/jsonl.py` is a short example. Then give users a function for it in
`api/dataset/readers.py`, beside `read_jsonl`, and export that from `nbmapreduce/__init__.py`.
"""
