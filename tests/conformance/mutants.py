"""Loads saved models with one value altered and the checksum made good, and uses those that open.

It is a script, since a failure would take the interpreter down. With `NUMBA_BOUNDSCHECK=1` and a cache
folder of its own, it also finds reads that stray without crashing.
"""

import contextlib
import faulthandler
import hashlib
import math
import sys

import msgspec
import numpy as np

from streamrobust import FormatError, dumps, loads
from streamrobust.saving import envelope as saving
from tests.conformance.cases import CASES


def alterations(value, path=""):
    """Yield each copy of a tree that has one value altered, with that value's path."""
    if not isinstance(value, dict):
        yield from ((f"{path} #{i}", altered) for i, altered in enumerate(wrong_values(value)))
        return
    for key, item in value.items():
        yield from ((where, value | {key: altered}) for where, altered in alterations(item, f"{path}.{key}"))


def wrong_values(value):
    if isinstance(value, np.ndarray):
        fills = {"f": (math.nan, 1e308, -1e308), "b": (0, 1)}.get(value.dtype.kind)
        fills = fills or (-1, 0, np.iinfo(value.dtype).max)
        yield from (np.full_like(value, np.array(fill).astype(value.dtype)) for fill in fills)
        yield value[:-1]
    elif isinstance(value, list):
        yield from (value[:-1], value * 2)
    elif isinstance(value, float):
        yield from (math.nan, 1e308, -1e308, 0.0)
    else:
        yield from (None, -1, 0, 1, 10**6, 2**62 - 1, 2**63 - 1)


def signed(name, parameters, saved):
    header = dumps(CASES[0].make())[: saving._HEADER.size]
    body = header + msgspec.msgpack.encode(
        msgspec.msgpack.Ext(saving._MODEL, saving._encode([name, parameters, saved]))
    )
    return body + hashlib.sha256(body).digest()


def main(names):
    for case in [case for case in CASES if case.name in names or not names]:
        model, events, refused = case.trained(), case.events(70, seed=1), 0
        whole = {"parameters": model._parameters(), "saved": model._export()}
        for path, altered in (mutants := list(alterations(whole))):
            print(case.name, path, file=sys.stderr, flush=True)
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                mutant = loads(signed(saving.public_name(model), **altered))
            except FormatError:
                refused += 1
                continue
            with contextlib.suppress(ValueError):  # the events may not suit its parameters
                for x, y in events:
                    case.learn(mutant, x, y)
                case.ask(mutant, x, y)
        print(case.name, refused, len(mutants), flush=True)


if __name__ == "__main__":
    faulthandler.enable()
    main(sys.argv[1:])
