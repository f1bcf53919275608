"""The method: pure functions to hold against the papers. Nothing here has a clock, a file or a signal in it.

`losses` has the formulas, `phases` is the table of a step's updates, and `step` applies them to a `state`.
"""
