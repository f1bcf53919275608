"""`stylegan compare`"""

from pathlib import Path

import tyro

from stylegan.cli.sampling import writable_folder, writing_in
from stylegan.console import console
from stylegan.errors import InputError
from stylegan.io.atomic import write_atomically


def compare(runs: tyro.conf.Positional[list[str]], output: str = "comparison.html") -> None:
    """Write one page that sets runs side by side: the keys that differ, their previews and their curves.

    Args:
        runs: From two to eight run folders. They may be training.
        output: The .html file to write. It needs no other file and no network.
    """
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output is {output}. Give a name that ends in .html.")
    path = writable_folder(Path(output).parent, Path(output).name) / Path(output).name

    from stylegan.tracking.comparison import comparison_page

    page = comparison_page(runs)
    with writing_in(path.parent):
        write_atomically(path, page.encode(errors="replace"))
    console.print(f"Wrote {path}.")
