"""Record a state topic whose parts are newer than its head: run this module with 0.2.0 installed.

That release went on reading while it wrote a snapshot. Here it dies with two of three parts written.
"""

import lzma
from contextlib import suppress
from itertools import chain
from pathlib import Path

import msgspec

from streamrobust_connectors.kafka import Broker, client_confluent, sizing
from tests.connectors.kafka.record_group import KILLED, SAVED, monitor, readings
from tests.connectors.kafka.support import Bench


def main():
    inputs = list(chain(*zip(*map(readings, "abc"), strict=True)))
    transact, parts = client_confluent.ConfluentWriter.transact, []

    def dying(self, records, topic, commits, assignment):
        transact(self, records, topic, commits, assignment)
        parts.extend(record for record in records if record.key.startswith(b"part/"))
        if len(parts) == 2:
            raise KeyboardInterrupt

    with Broker() as broker, Bench(broker, "confluent") as bench:
        bench.source = "torn"
        bench.create(partitions=1)
        bench.send(inputs[: 3 * SAVED])
        bench.run(monitor)
        bench.send(inputs[3 * SAVED : 3 * KILLED])
        client_confluent.ConfluentWriter.transact, sizing.MAX_STATE_BYTES = dying, 1
        with suppress(KeyboardInterrupt):
            bench.run(monitor)
        latest = {message.key(): message.value() for message in bench.messages(f"{bench.group}.state")}
        recording = {
            "inputs": [inputs],
            "commits": [(bench.committed()[0], f"streamrobust snapshot={bench.snapshot_offset()}")],
            "state": [list(latest.items())],
        }
    print(recording["commits"], [part.key for part in parts])
    with (Path(__file__).with_name("saved") / "torn-0.2.0.msgpack.xz").open("xb") as file:
        file.write(lzma.compress(msgspec.msgpack.encode(recording)))


if __name__ == "__main__":
    main()
