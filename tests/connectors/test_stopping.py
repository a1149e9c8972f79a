import os
import signal
import threading

from streamrobust.monitor import Monitor
from streamrobust_connectors import run

PATIENCE = 60  # seconds; only a failing test waits this long


def test_a_signal_that_does_not_break_the_read_still_stops_a_quiet_pipe(tmp_path):
    """A signal that another thread takes leaves the read as undisturbed as one that comes just before it."""
    os.mkfifo(path := tmp_path / "pipe")
    is_read, has_ended, gave_up = threading.Event(), threading.Event(), threading.Event()

    def write():
        with path.open("w") as pipe:
            print(*['{"a": 1, "b": 2}'] * 10, sep="\n", file=pipe, flush=True)
            if is_read.wait(PATIENCE) and not has_ended.wait(0.5):
                signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            if not has_ended.wait(PATIENCE):
                gave_up.set()

    (writer := threading.Thread(target=write)).start()
    progress = run(Monitor(), path, tmp_path / "out.jsonl", on_progress=lambda _: is_read.set())
    has_ended.set()
    writer.join()
    assert (progress.rows, progress.stopped, gave_up.is_set()) == (10, True, False)
