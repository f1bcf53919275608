"""Telling the user how a run is going.

The trainer calls `run_logger`, which writes the metrics (`history`) and `events`, gets warnings from `health`, keeps
the `report` current, and feeds wandb and TensorBoard (`tracker`). `display` draws the progress bar, `variety` measures
a preview's samples, and `comparison` makes the page of `stylegan compare`.
"""
