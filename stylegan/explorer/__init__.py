"""`stylegan explore`: a local page for choosing seeds and snapshots, and for steering images.

`studio` does the work through the Python API, `markup` turns its results into HTML, `page` lays the controls out and
`events` connects them, and `server` serves it all. Only the last three import Gradio.
"""
