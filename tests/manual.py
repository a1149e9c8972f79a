"""Run the examples of a page of the manual as its reader would, on small data made to fit them."""

import ast
import json
import re
import runpy
import shlex
import tomllib
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import typer

from streamrobust.cli.app import app

ROWS = 300
PROGRAM = typer.main.get_command(app)
FENCE = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
CALL = re.compile(r"(?:^|&&|\||ExecStart=) *(?:[\w./]*/|python3? -m )?streamrobust +([^&|\n]*)", re.MULTILINE)
NEEDS_MORE = re.compile(r"://|--serve|--notify| -( |$)|^(broker|compile|demo)|/etc/")
TABLES = (".csv", ".jsonl", ".parquet")


class Block(NamedTuple):
    """A fenced block. One with a title, such as "needs a broker", is checked but not run."""

    language: str
    title: str
    code: str


def blocks(page, *languages):
    return [block for block in map(Block._make, FENCE.findall(page)) if block.language in languages]


def run_python(page):
    """Run a page's Python blocks as one script. Of those with a title, only the imports of ours run."""
    code = []
    for block in blocks(page, "python"):
        imports = [
            node for node in ast.parse(block.code).body if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        ours = [line for line in map(ast.unparse, imports) if "streamrobust" in line]
        code += ours if block.title else [block.code]
    Path("page.py").write_text("\n".join(code), encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")


def command_lines(page):
    """Yield the words of each call of streamrobust, and whether it can run with nothing but files."""
    for block in blocks(page, "sh", "ini"):
        for line in CALL.findall(block.code.replace("\\\n", " ")):
            words = shlex.split(line.split(" > ")[0], comments=True)
            yield words, not (block.title or NEEDS_MORE.search(" ".join(words)))


def parsed(words):
    """Return a command's parameters as the real command line reads them, or raise its error."""
    parent = PROGRAM.make_context("streamrobust", words[:1])
    return PROGRAM.commands[words[0]].make_context(words[0], words[1:], parent=parent).params


def flags():
    return {
        name for command in (PROGRAM, *PROGRAM.commands.values()) for it in command.params for name in it.opts
    }


def run_shell(page):
    """Parse each config file and command line, and run those that need no server. Return how many ran."""
    configs = [block.code for block in blocks(page, "toml")]
    for config in configs:
        Path("block.toml").write_text(config)
        settings = tomllib.loads(config)
        parsed(["learn" if "target" in settings else "monitor", "source.csv", "--config", "block.toml"])
    Path("first.toml").write_text(configs[0] if configs else "")
    Path("whole.toml").write_text(max(configs, key=len, default=""))
    ran, columns = 0, {}
    for words, runs in command_lines(page):
        config = "first.toml" if runs else "whole.toml"
        words = [config if word.endswith(".toml") else word for word in words]
        given = parsed(words)
        if runs:
            _make_inputs(words[0], given, page, columns)
            status = PROGRAM.main(words, "streamrobust", standalone_mode=False)
            assert not status, words
            for written in filter(None, map(given.get, ("out", "save", "report"))):
                assert written == "-" or Path(written).exists(), words
            if given.get("state"):  # The next example starts afresh.
                Path(given["state"]).rename(f"state-{ran}")
            ran += 1
    return ran


def _names(given, *flags):
    values = [given.get(flag) or () for flag in flags]
    texts = [text for value in values for text in ([value] if isinstance(value, str) else value)]
    return [name.partition("=")[0] for text in texts for name in text.split(",")]


def _make_inputs(command, given, page, earlier):
    """Write the files that a command reads. For a saved model, they have the `earlier` columns too."""
    keys, times = _names(given, "key", "peers"), _names(given, "time")
    rng, start = np.random.default_rng(0), datetime(2024, 1, 1)
    stamps = [(start + timedelta(minutes=row // 2)).isoformat() for row in range(ROWS)]
    load = rng.normal(50, 10, ROWS)
    named = [
        *re.findall(r"^\[field\.(\w+)\]", page, re.MULTILINE),
        *_names(given, "fields", "ignore", "target"),
    ]
    columns = {name: load + rng.normal(20, 1, ROWS) for name in ["load", "heat", *named]}
    columns |= {name: np.arange(ROWS) % 7 for name in _names(given, "categories")}
    columns |= {name: np.arange(ROWS) for name in _names(given, "id")}
    columns |= {name: ["a", "b"] * (ROWS // 2) for name in keys} | dict.fromkeys(times, stamps)
    if pivot := _names(given, "pivot"):
        columns |= {pivot[0]: ["load", "heat"] * (ROWS // 2), pivot[1]: load}
    if given.get("unlabelled") or given.get("task") == "classification":
        columns[given["target"]] = (load > 60).astype(int)
    periods = {name: ["a"] for name in keys} | {"start": stamps[200:201], "end": stamps[210:211]}
    if command == "learn" and given.get("labels"):
        labels = {name: columns[name] for name in [given["id"], *times]}
        _write(given["labels"], labels | {given["target"]: columns.pop(given["target"])})
    elif str(given.get("labels")).endswith(TABLES):
        _write(given["labels"], periods if times else periods | {"start": [200], "end": [210]})
    elif given.get("labels"):
        columns[given["labels"]] = np.arange(ROWS) // 10 == 20
    if given.get("planned"):
        _write(given["planned"], periods)
    earlier.update(columns)
    for source in given.get("sources", ()):
        name = source.replace("*", "1") if source.endswith(TABLES) else f"{source}/1.csv"
        _write(name, earlier if given.get("model") else columns)


def _write(name, columns):
    path, table = Path(name), pa.table(columns)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        pyarrow.csv.write_csv(table, path)
