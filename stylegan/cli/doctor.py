"""`stylegan doctor`"""

import json
from pathlib import Path

from stylegan.console import console
from stylegan.errors import InputError, StyleGANError
from stylegan.locations import expand_home


def doctor(output: str = "doctor.json", minutes: float = 5, config: str | None = None) -> None:
    """Check that this machine computes the networks rightly and resumes exactly, and time it.

    Args:
        output: The file for the results, as JSON.
        minutes: The default formulation and precision are always checked and timed, and others until this is up.
        config: A preset or a file whose model to time. By default paper256, or on a CPU a small one.
    """
    path = Path(expand_home(output))
    if not minutes >= 0:
        raise InputError(f"--minutes is {minutes:g}, but it must be 0 or more.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--output is {output}, but it must name a file in a folder that exists.")
    from stylegan.doctor.examination import Examination
    from stylegan.io.atomic import write_atomically

    examination = Examination(config, minutes)
    try:
        examination.run()
    except BaseException as error:
        examination.problems.append(f"The examination ended early: {error!r}")
        raise
    finally:
        write_atomically(path, json.dumps(examination.report, indent=2).encode())
        console.print(f"Wrote {path}.")
    if examination.problems:
        raise StyleGANError(f"This machine has {len(examination.problems)} problem(s), described above.")
