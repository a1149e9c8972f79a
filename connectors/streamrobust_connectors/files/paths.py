"""Which files a source names, and the checks on a path that is to be written."""

import fnmatch
import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from ..protocol import StreamError

PARTIAL, PREVIOUS = ".partial", ".previous"

Names = str | Path | Sequence[str | Path]


def as_paths(names: Names) -> list[Path]:
    return [Path(names)] if isinstance(names, str | Path) else list(map(Path, names))


def is_glob(path: Path) -> bool:
    return re.search(r"[*?[]", str(path)) is not None and not os.path.lexists(path)


def list_files(names: Names) -> list[Path]:
    """Return the files that paths, folders and globs name, each once, in order of name: day2 before day10."""
    files: dict[Path, Path] = {}
    for name in as_paths(names):
        matches = glob.glob(str(name), recursive=True) if is_glob(name) else [str(name)]  # noqa: PTH207
        found = [file for match in map(Path, matches) for file in _files_in(match)]
        if not found:
            raise StreamError(f"cannot read {name}: no file {'matches' if is_glob(name) else 'is in'} it")
        files |= {file.resolve(): file for file in found}
    return sorted(files.values(), key=_natural_order)


def partition_values(path: Path) -> dict[str, str | None]:
    """Read the columns that Hive's layout keeps in the names of folders.

    >>> partition_values(Path("lake/site=New%20York/line=__HIVE_DEFAULT_PARTITION__/part-0.parquet"))
    {'site': 'New York', 'line': None}
    """
    pairs = (map(unquote, part.split("=", 1)) for part in path.parent.parts if "=" in part[1:])
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def check_not_read(path: str | Path, names: Names) -> None:
    """Refuse to write a file that this run reads, or that the next one would."""
    path = Path(path)
    for name in as_paths(names):
        read = os.fstat(sys.stdin.fileno()) if str(name) == "-" else name.stat() if name.exists() else None
        if read and path.exists() and os.path.samestat(read, path.stat()):
            raise StreamError(f"{path} is the input, so it cannot be written to")
        if _would_list(name, path.resolve()):
            raise StreamError(f"{path} would be read as a part of {name}: write it elsewhere")


def check_writable(path: Path) -> None:
    """Refuse at the start a file that could not be written at the end."""
    if path.is_dir():
        raise StreamError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise StreamError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise StreamError(f"cannot write {path}: Permission denied")


def check_apart(path: str | Path, *others: str | Path | None) -> None:
    """Refuse to use one file for two things, by whichever names."""
    path = Path(path)
    for other in (Path(other) for other in others if other and str(other) != "-"):
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise StreamError(f"{other} is named twice, and one use would overwrite the other")


def holds_result(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


@contextmanager
def writing_to(place: str | Path) -> Iterator[None]:
    """Turn a failure to write into one line that names the place."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamError(
            f"cannot write {place}: {os.strerror(error.errno) if error.errno else error}"
        ) from None


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for file in path.rglob("*") if file.is_file() and _is_data(file.relative_to(path))]


def _is_data(inner: Path) -> bool:
    """Leave out of a folder what Arrow and Spark do, such as _SUCCESS, and files that are being written."""
    return inner.suffix not in (PARTIAL, ".tmp") and not any(part[0] in "._" for part in inner.parts)


def _would_list(name: Path, path: Path) -> bool:
    pattern = name.resolve()
    if is_glob(name):
        return (
            fnmatch.fnmatch(str(path), str(pattern).replace("**/", "*"))
            if "**" in name.parts
            else path.match(str(pattern))
        )
    return name.is_dir() and path.is_relative_to(pattern) and _is_data(path.relative_to(pattern))


def _natural_order(path: Path) -> list[tuple[list[str | int], str]]:
    return [
        ([int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", part))], part)
        for part in path.parts
    ]
