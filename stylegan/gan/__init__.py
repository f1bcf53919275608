"""How the networks are trained, as functions of arrays that a reader can check against the papers.

A `recipe` is a training method: a list of updates, built from the formulas in `losses`. `step` applies them to a
`state`, and knows nothing of any one method. The methods themselves are in `recipes`.
"""
