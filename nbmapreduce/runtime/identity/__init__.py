"""Refusing a function that can tell an object from its copy, when a record holds such a copy.

Records travel as copies, so `node in vip`, `x is np.nan` and `set(nodes)` would all be wrong.
`watch` finds the records in question, and `trial` calls the function with and without copying.
"""
