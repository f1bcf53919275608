"""Every flag, key, preset and public name of version 0.1 is still there. Its list, the fixture, is never made again."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest

from stylegan.cli import main
from stylegan.cli.train import _parse
from stylegan.config.loading import presets

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "interface1.json").read_text())


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    with pytest.raises(SystemExit):
        _parse(["--help"]) if command == "train" else main([command, "--help"])
    assert set(RELEASED["flags"][command]) <= set(re.findall(r"--[\w.-]*\w", capsys.readouterr().out))


def test_the_presets_are_still_there():
    assert set(RELEASED["presets"]["all"]) <= set(presets())


def test_a_public_name_keeps_its_parameters_in_order():
    for name, released in RELEASED["names"].items():
        found = pkgutil.resolve_name(name)
        if released:
            parameters = [each for each in inspect.signature(found).parameters.values() if each.name != "self"]
            assert set(released) <= {each.name for each in parameters}, name
            positional = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
            assert positional[: len(released)] == [each for each in released if each in positional], name
            assert all(each.default is not each.empty for each in parameters if each.name not in released), name
