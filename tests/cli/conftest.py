import json
import sys

import pytest
from data_sets import layout, small_batches  # noqa: F401

from fusedloss.cli import command


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fields(capsys):
    """Run the command, and return what it prints as JSON."""

    def run(*arguments, tool="eval"):
        assert command.run([tool, *arguments, "--json"]) == 0
        out, err = capsys.readouterr()
        assert err == ""
        return json.loads(out, parse_constant=pytest.fail)

    return run


@pytest.fixture
def failure(capsys):
    """Run the command, and return the one line with which it fails."""

    def run(*arguments, status=1, tool="eval"):
        with pytest.raises(SystemExit) as stop:
            sys.exit(command.run([tool, *arguments]))
        out, err = capsys.readouterr()
        assert (stop.value.code, out, err.count("\n")) == (status, "", 1)
        return err

    return run
