"""Telling the user how a run is going.

The trainer talks to `run_logger` and `display`. The logger writes `history` and `events`, asks `health` for warnings,
keeps the `report` current, and feeds each `tracker` in a process of its own.
"""
