"""`stylegan explore`: a local page for choosing seeds and snapshots, projecting photos, and editing images.

| Module | Job |
|---|---|
| `view` | The settings of one picture |
| `snapshots` | The generators that the page can draw with |
| `collection` | The favourites, photos and directions that the user has made, on disk |
| `studio`, `workshop` | Drawing pictures, and slow work such as projecting. Both use the Python API |
| `jobs` | Running slow work in the background, with progress and cancelling |
| `markup` | Results as HTML |
| `page`, `wiring`, `events`, `job_events`, `server` | The controls and their events. Only these import Gradio |
"""
