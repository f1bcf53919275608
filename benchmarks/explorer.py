"""The time from a move of one of the explorer's sliders to the new picture on screen, in headless Chromium.

    python -m benchmarks.explorer

The server and the browser share this machine. It fails if a move takes over 200 ms, or if anything is compiled.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.browser import chromium, watched_page

TARGET_MS = 200
PAUSE_MS = 700  # The grid of seeds follows a move, and is left to finish.
SLIDERS = {"Truncation ψ": ("Seeds", 0.2, 0.9), "Direction 0": ("Edit", -3, 3)}
MOVE = """async (slider, value) => {
  const picture = document.getElementById("picture"), before = picture.querySelector("img").src;
  const changed = new Promise((done) => {
    const observer = new MutationObserver(() => {
      if (picture.querySelector("img")?.src !== before) done(observer.disconnect());
    });
    observer.observe(picture, { subtree: true, childList: true, attributes: true });
  });
  const started = performance.now();
  slider.value = value;
  slider.dispatchEvent(new Event("input", { bubbles: true }));
  await changed;
  await picture.querySelector("img").decode();
  await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""


def time_moves(address: str, moves: int) -> dict[str, list[float]]:
    """Milliseconds, by slider."""
    times: dict[str, list[float]] = {name: [] for name in SLIDERS}
    with chromium() as browser, watched_page(browser) as page:
        page.goto(address)
        page.wait_for_selector("#seeds img")
        for name, (tab, low, high) in SLIDERS.items():
            page.get_by_role("tab", name=tab).click()
            slider = page.get_by_label(f"range slider for {name}")
            for move in range(moves):
                page.wait_for_timeout(PAUSE_MS)
                times[name].append(slider.evaluate(MOVE, low + (high - low) * move / moves))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", default="demo")
    parser.add_argument("--moves", type=int, default=20, choices=range(1, 61), metavar="1..60")
    arguments = parser.parse_args()
    command = [sys.executable, "-m", "stylegan", "explore", "--network", arguments.network, "--port", "0"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, env=os.environ | {"JAX_LOG_COMPILES": "1"}) as server,
    ):
        try:
            while not (ready := re.search(r"Open (http://\S+)", Path(log.name).read_text())):
                if server.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.2)
            times = time_moves(ready[1], arguments.moves)
        finally:
            server.terminate()
        before, after = (part.count("Compiling ") for part in Path(log.name).read_text().split(ready[0]))
    for name, each in times.items():
        print(f"{name:14} median {statistics.median(each):4.0f} ms, slowest {max(each):4.0f} ms of {len(each)} moves")
    print(f"Programs compiled: {before} before the page was served, and {after} after.")
    sys.exit(not before or after > 0 or max(map(max, times.values())) > TARGET_MS)


if __name__ == "__main__":
    main()
