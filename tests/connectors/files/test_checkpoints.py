import itertools
import random
import sqlite3
from contextlib import closing, suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrobust_connectors import StreamError, run
from streamrobust_connectors.files.checkpoints import StateFolder
from streamrobust_connectors.files.writers import TextFile
from tests.streaming import Counter

TEXT = "x,y\n" + "".join(f"{i},1\n" if i % 7 else f"{i}\n" for i in range(1, 31))


class Crash(BaseException):
    pass


class Job:
    def __init__(self, folder, name="in.csv", out="out.csv"):
        folder.mkdir(exist_ok=True)
        self.source, self.state = folder / name, folder / "state"
        self.out, self.dead = folder / out, folder / "dead.jsonl"
        if name.endswith(".csv"):
            self.source.write_text(TEXT)
        else:
            pq.write_table(pa.table({"x": range(30)}), self.source, row_group_size=13)

    def run(self, counter=None):
        options = {"dead_letter": self.dead, "state": self.state, "checkpoint_every": 10}
        return run(counter or Counter(), self.source, self.out, **options)

    def files(self):
        return [path.read_bytes() for path in (self.out, self.dead)]

    def assert_refused(self, message, counter=None):
        before = {path: path.read_bytes() for path in self.source.parent.rglob("*") if path.is_file()}
        with pytest.raises(StreamError, match=message):
            self.run(counter)
        assert {path: path.read_bytes() for path in before} == before


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    job.run()
    return job


@pytest.mark.parametrize(("name", "out"), [("in.csv", "out.csv"), ("in.parquet", "out.jsonl")])
def test_a_crash_at_any_step_resumes_to_the_same_output(tmp_path, monkeypatch, name, out):
    whole = Job(tmp_path / "whole", name, out)
    whole.run()
    steps = [(TextFile, "write"), (TextFile, "mark"), (StateFolder, "save"), (Counter, "part")]
    for fatal in itertools.count():
        job, calls = Job(tmp_path / str(fatal), name, out), itertools.count()

        def crashing(step, calls=calls, fatal=fatal):
            def call(*arguments, **more):
                result = step(*arguments, **more)
                if next(calls) == fatal:
                    raise Crash
                return result

            return call

        with monkeypatch.context() as patch, suppress(Crash):
            for owner, method in steps:
                patch.setattr(owner, method, crashing(getattr(owner, method)))
            job.run()
            break
        with job.out.open("ab") as file:
            file.write(b"half a li" * (job.state / "checkpoint.db").exists())
        assert job.run().rows == 30
        assert job.files() == whole.files(), fatal
    assert fatal > 15


def test_a_finished_run_has_nothing_more_to_do(job):
    before, progress = job.files(), job.run()
    assert (progress.rows, progress.resumed, progress.rejected, job.files()) == (30, 30, 4, before)


def test_a_file_that_has_grown_goes_on(job):
    job.source.write_text(TEXT + "31,1\n")
    assert job.run().resumed == 30
    assert job.out.read_text().endswith("29,25,30,1\n30,26,31,1\n")


@pytest.mark.parametrize("cut", range(-9, 0))
def test_a_half_written_last_line_is_read_again(job, tmp_path, cut):
    growing = Job(tmp_path / "growing")
    growing.source.write_text(TEXT[:cut])
    assert growing.run().rows == len(TEXT[:cut].splitlines()) - 1
    growing.source.write_text(TEXT)
    growing.run()
    assert growing.files() == job.files()


@pytest.mark.parametrize("cut", range(1, 13))
def test_a_half_written_cell_of_two_lines_is_read_again(tmp_path, cut):
    whole, growing = Job(tmp_path / "whole"), Job(tmp_path / "growing")
    text = TEXT + '31,"a\nb\nc"\n32,1\n'
    for job, length in ((whole, None), (growing, len(TEXT) + cut), (growing, None)):
        job.source.write_text(text[:length])
        job.run()
    assert growing.files() == whole.files()


@pytest.mark.parametrize("text", [TEXT.replace("12,1", "12,2"), TEXT[:-5], TEXT.replace("x,y", "y,x")])
def test_a_changed_source_is_refused(job, text):
    job.source.write_text(text)
    job.assert_refused(r"in\.csv: it has changed since the checkpoint.*use a new state folder")


def test_a_changed_parquet_file_is_refused(tmp_path):
    job = Job(tmp_path, "in.parquet")
    job.run()
    pq.write_table(pa.table({"x": range(1, 31)}), job.source)
    job.assert_refused("it has changed since the checkpoint")


def test_changed_settings_are_refused(job):
    job.assert_refused("name was 'counter' and is now 'other'", Counter("other"))
    job.out = job.out.with_name("other.csv")
    job.assert_refused(r"out was 'out\.csv' and is now 'other\.csv'")


def test_a_changed_output_is_refused(job):
    job.out.write_bytes(job.out.read_bytes()[:-3])
    job.assert_refused(r"out\.csv has changed or gone.*put it back")


@pytest.mark.parametrize("crashes", [False, True])
def test_lines_added_to_the_output_are_never_cut(tmp_path, crashes):
    class Crashing(Counter):
        def snapshot(self):
            if crashes and self.count > 20:
                raise Crash
            return super().snapshot()

    job = Job(tmp_path)
    with suppress(Crash):
        job.run(Crashing())
    own = job.out.read_bytes()
    job.out.write_bytes(own + b"checked by the night shift\n")
    job.assert_refused(rf"out\.csv has lines after byte {len(own)} that the run did not write")
    job.out.write_bytes(own)
    assert job.run().rows == 30


def test_a_resumed_table_keeps_its_columns(job):
    class Wider(Counter):
        def process(self, batch):
            output, rejects = super().process(batch)
            return output.add_column(1, "new", output["row"]), rejects

    job.source.write_text(TEXT + "31,1\n")
    job.run(Wider())
    assert job.out.read_text().endswith("29,25,30,1\n30,26,31,1\n")


def test_output_that_the_checkpoint_does_not_know_is_kept(job):
    job.state = job.state.with_name("new")
    job.assert_refused("move it away first")


def test_a_table_cannot_be_resumed(tmp_path):
    Job(tmp_path, out="out.parquet").assert_refused(r"with --state, use \.jsonl or \.csv")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is damaged"),
        (lambda data: data[: len(data) // 2], "is damaged"),
        (lambda data: data.replace(b"count=26", b"count=27"), "the part 'count' is missing or altered"),
        (lambda data: data.replace(b'"rows": 30', b'"rows": 31'), "its checksum is wrong"),
    ],
)
def test_a_damaged_checkpoint_is_refused(job, damage, message):
    file = job.state / "checkpoint.db"
    file.write_bytes(damage(file.read_bytes()))
    job.assert_refused(rf"checkpoint\.db .*{message}")


def test_a_newer_checkpoint_is_refused(job):
    with closing(sqlite3.connect(job.state / "checkpoint.db")) as database, database:
        database.execute("UPDATE checkpoint SET version = 99")
    job.assert_refused("has format 99, and this release reads up to")


def test_an_altered_checkpoint_is_refused_or_harmless(job):
    file, before, rng = job.state / "checkpoint.db", job.files(), random.Random(0)
    sound, refused = file.read_bytes(), 0
    for at in rng.sample([at for at, byte in enumerate(sound) if byte], 150):
        file.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << rng.randrange(8)]) + sound[at + 1 :])
        counter = Counter()
        try:
            job.run(counter)
            assert counter.count == 26
        except StreamError:
            refused += 1
        assert job.files() == before
    assert refused > 50


def test_two_runs_cannot_share_a_state_folder(job):
    with StateFolder(job.state):
        job.assert_refused("another run is using the state")
    assert job.run().rows == 30
