import json
import sys
from typing import NamedTuple

import pytest

from streamrobust.cli import main
from tests.streaming import pumps, write_csv


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run the command line in this process, in a folder that holds pumps.csv."""
    monkeypatch.chdir(tmp_path)
    columns = pumps(3000)
    columns["heat"][2500] = 200
    write_csv(tmp_path / "pumps.csv", columns)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["streamrobust", *line.split()])
        with pytest.raises(SystemExit) as end:
            main()
        return Outcome(end.value.code, *capfd.readouterr())

    return run
