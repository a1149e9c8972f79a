"""Labels from a topic of their own."""

import threading

import pytest

from streamrobust.monitor import Learner
from streamrobust_connectors import StreamError, kafka


def learner():
    return Learner(target="y", task="regression", id="id", labels=True)


def test_two_topics_are_joined_live_and_each_label_is_learned_once_across_runs(bench, tmp_path):
    labels, stop, rows = f"{bench.source}-labels", threading.Event(), []
    bench.create(labels)

    def run(**options):
        places = bench.topic(), bench.topic(bench.out)
        return kafka.run(learner, *places, labels=bench.topic(labels), state=tmp_path, **options).processors[
            None
        ]

    def send_labels(ids):
        bench.send(({"id": id, "y": 2 * id} for id in ids), topic=labels)

    def watch(progress):
        """The first labels come only after their events have been read."""
        if progress.rows == 100 and not rows:
            send_labels(range(60))
            rows.append(progress.rows)
        if progress.rows == 160:
            stop.set()

    bench.send({"id": id, "x": id} for id in range(100))
    assert "Learned: 60 rows" in run(stop=stop, on_progress=watch).summary()
    send_labels(range(50, 101))
    bench.send([{"id": 100, "x": 100}])
    assert "Learned: 101 rows" in run(until_end=True).summary()
    lines = {line["id"]: line for line in bench.lines()}
    assert len(bench.lines()) == len(lines) == 101
    assert (lines["100"]["prediction"], lines["100"]["target"]) == (pytest.approx(200, abs=1), 200)
    with pytest.raises(StreamError, match="leave out --group"):
        run(group=bench.group)
