"""A running `stylegan explore`, and a user at its page."""

import base64
import contextlib
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from stylegan.cli import main
from tests.inference.pixels import distance, read
from tests.tiny import environment

# The command, in a Python that refuses and reports any connection or look-up of a name.
OFFLINE = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print("Outside request:", arguments, flush=True)
        raise OSError

sys.addaudithook(refuse)
from stylegan.cli import main
sys.exit(main())
"""
# An answer is held back until those to all later requests have arrived.
OVERTAKING = """() => {
  const promptly = window.fetch, pause = () => new Promise((wake) => setTimeout(wake, 50));
  window.unanswered = [];
  window.overtaking = true;
  window.fetch = async (url, options) => {
    if (!String(url).endsWith("/predict") || !window.overtaking) return promptly(url, options);
    unanswered.push(options);
    const answer = await promptly(url, options);
    while (unanswered.at(-1) !== options) await pause();
    pause().then(() => unanswered.splice(unanswered.indexOf(options), 1));
    return answer;
  };
}"""


@contextlib.contextmanager
def serving(network, temporary):
    """Yields the address. SIGTERM must then end it quietly, with no file left in `temporary`."""
    temporary.mkdir(exist_ok=True)
    command = [sys.executable, "-c", OFFLINE, "explore", "--network", network, "--port", "0"]
    command += ["--features", "none"]
    places = {"TMPDIR": str(temporary), "XDG_DATA_HOME": str(temporary.parent / "my data")}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment(1) | places, **options) as server:
        try:
            said = ""
            while not (address := re.search(r"Open (http://127\.0\.0\.1:\d+) ", said)):
                line = server.stdout.readline()
                assert line, said
                said += line
            yield address[1]
        finally:
            server.terminate()
            printed = server.stdout.read()
            print(printed)
    assert server.returncode == 130 and "Traceback" not in printed and "Outside request" not in printed
    assert not [path for path in temporary.rglob("*") if path.is_file()]


class User:
    def __init__(self, page, address):
        self.page, self.failures = page, []
        page.on("response", lambda answer: answer.status >= 500 and self.failures.append(answer.url))
        page.goto(address)
        page.wait_for_selector("#seeds img")

    def open(self, tab):
        self.page.get_by_role("tab", name=tab).click()

    def press(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()

    def press_with_answers_reversed(self, button):
        self.page.evaluate(OVERTAKING)
        self.press(button)
        self.page.wait_for_function("unanswered.length > 0")
        self.page.wait_for_timeout(1000)
        self.page.evaluate("overtaking = false")  # The page polls, so there would always be a later request.
        self.page.wait_for_function("unanswered.length == 0")

    def type(self, label, value):
        self.page.get_by_label(label, exact=True).fill(str(value))

    def slide(self, label, value):
        self.type(f"range slider for {label}", value)

    def choose(self, label, option):
        self.page.get_by_label(label, exact=True).click()
        self.page.get_by_role("option", name=option).click()

    def tick(self, style):
        self.page.get_by_role("checkbox", name=str(style), exact=True).click()

    def upload(self, files, place="#upload"):
        self.page.locator(f"{place} input[type=file]").set_input_files(files)
        self.page.locator(f"{place} .file-preview").wait_for()

    def has_favourites(self, count):
        self.page.wait_for_function(f"document.querySelectorAll('#favourites button').length == {count}")

    def keep(self, count):
        self.press("Keep as a favourite")
        self.sees("#notice [role=status]", f"Kept. Favourites: {count}.")

    def sees(self, selector, text):
        self.page.locator(selector).filter(has_text=text).first.wait_for()

    def picture(self, ending):
        """What is on screen once its command ends so."""
        self.sees("#takeaways pre", re.compile(f"{re.escape(ending)}$"))
        return self.pixels("#picture img")

    def pixels(self, selector):
        url = self.page.locator(selector).first.get_attribute("src")
        return read(io.BytesIO(base64.b64decode(url.partition(",")[2])))

    def download(self, name):
        with self.page.expect_download() as started:
            self.page.get_by_text(name, exact=True).or_(self.page.get_by_label(name, exact=True)).click()
        started.value.save_as(path := Path(started.value.suggested_filename).absolute())
        return path

    def run_commands(self, selector):
        for line in self.page.locator(selector).inner_text().splitlines():
            program, *arguments = shlex.split(line)
            if program != "stylegan" or main(arguments):
                pytest.fail(f"The page's command failed: {line}")

    def check_commands(self, file):
        self.run_commands("#takeaways pre")
        assert distance(read(file), self.pixels("#picture img")) <= 1
