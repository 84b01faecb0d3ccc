"""How records are held, compared and sent, whatever job they belong to.

| File | Holds |
|---|---|
| `batch` | A batch of records, as Python objects or as an Arrow array. Start here |
| `codec`, `pickling` | The exact conversion between those two forms |
| `hashing`, `grouping`, `order` | Keys: which partition, which are equal, which comes first |
| `coalescing`, `wire` | Gathering small batches, and batches as bytes between tasks |
| `ports` | What a source or a sink of records must offer |
"""
