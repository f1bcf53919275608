import pytest

from stylegan.cli import main


@pytest.fixture
def path(tmp_path):
    return tmp_path / "network.pkl"


@pytest.fixture
def refusal(capsys):
    """Run a command that must end as bad input, and return its one line."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run
