"""The methods of a Dataset, a family to a file. `dataset.Dataset` inherits from them all.

A transformation turns its arguments into plan data with `declare`, and returns
`self._apply(operator)` or `self._derive(node)`. An action hands one of `actions` to a `Driver`.
A verb that is made of other verbs reaches them through `self._dataset`.

Annotations name `Dataset` as users do, from the top of the package, and only for type checkers.
"""
