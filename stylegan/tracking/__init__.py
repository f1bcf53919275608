"""Telling the user how a run is going.

The trainer talks to `journal` and `display`. The journal writes `history` and `events`, asks `health` for warnings,
has `upkeep` keep the `report` current, and reaches each `tracker` through a `relay`.
"""
