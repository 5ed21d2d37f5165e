import textwrap

import pytest

import loomc
from loomc.cli.console import show
from loomc.driver.options import Options
from loomc.frontends.flow.loader import Unit
from loomc.script import program
from loomc.script.context import Host
from loomc.script.permissions import Permissions
from loomc.support.diagnostics import Source


class Runner:
    """Runs programs in an empty folder, where they may read and write."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, text, device="reference"):
        """The lines that a program prints."""
        unit = Unit(Source("main.flow", textwrap.dedent(text).lstrip("\n")), [])
        self.host = Host(unit, Options(), Permissions(["."], ["."]), [], device, show)
        assert program.run(self.host) == 0
        output, self.warnings = self.capsys.readouterr()
        return output.splitlines()

    def error(self, text, device="reference"):
        with pytest.raises(loomc.CompileError) as caught:
            self(text, device)
        return str(caught.value)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Runner(capsys)
