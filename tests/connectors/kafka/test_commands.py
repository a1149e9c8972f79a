"""The commands as a user types them, run in this process."""

import json
import sys
import time
from itertools import islice

import pytest

from streamrobust.cli import main

from .commands import Command, assert_unbroken, readings
from .support import PASSWORD, in_order


@pytest.fixture
def streamrobust(bench, monkeypatch, capfd):
    def call(*args, status=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["streamrobust", *map(str, args), "--kafka-client", bench.client])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        assert (ended.value.code or 0) == status, err
        return [json.loads(line) for line in out.splitlines()], err

    return call


def test_replay_sends_numbers_as_numbers_at_the_rate(bench, streamrobust, tmp_path):
    path = tmp_path / "plant.csv"
    path.write_text("device;heat;note\n" + "12;60,5;007\nb;;hot\n" * 5 + "b;1;2;3\n", encoding="utf-8-sig")
    started = time.monotonic()
    _, said = streamrobust("replay", path, bench.broker.url(bench.source), "--key", "Device", "--rate", 20)
    assert time.monotonic() - started > 9 / 20
    assert sorted((message.key(), message.value()) for message in bench.messages()) == sorted(
        [(b"12", b'{"device":"12","heat":60.5,"note":"007"}'), (b"b", b'{"device":"b","note":"hot"}')] * 5
    )
    assert "Sent: 10 messages" in said
    assert "line 12" in said
    _, said = streamrobust("replay", path, bench.broker.url(bench.source), "--key", "pump", status=1)
    assert "no field 'pump'" in said


def test_a_topic_to_standard_output_and_a_group_that_goes_on(bench, streamrobust):
    flags = ("--key", "device", "--emit", "all", "--until-end", "--group", bench.group)
    command = (
        "monitor",
        bench.broker.url(bench.source),
        *flags,
        "--dead-letter",
        bench.broker.url(bench.out),
    )
    bench.send(islice(readings(), 1500))
    lines, _ = streamrobust(*command)
    assert_unbroken(bench, in_order(lines), bench.lines())
    bench.send([{"device": "new", "heat": 1}])
    assert [line["key"] for line in streamrobust(*command)[0]] == ["new"]


def test_a_file_to_a_topic(bench, streamrobust, tmp_path):
    path, letters = tmp_path / "plant.jsonl", f"{bench.out}.bad"
    path.write_text(
        '{"device": "a", "heat": 1}\n{"heat": "' + "x" * 2_000_000 + '"}\n{"device": "b", "heat": 2}\n'
    )
    topics = ("--out", bench.broker.url(bench.out), "--dead-letter", bench.broker.url(letters))
    streamrobust("monitor", path, "--key", "device", "--emit", "all", *topics)
    rows = {message.key(): json.loads(message.value())["row"] for message in bench.messages(bench.out)}
    assert rows == {b"a": 0, b"b": 2}
    (letter,) = [json.loads(message.value()) for message in bench.messages(letters)]
    assert (letter["line"], letter["truncated"]) == (2, True)


def test_a_state_folder_pins_the_latest_offsets_and_refuses_a_gap(bench, streamrobust, tmp_path):
    flags = ("--emit", "all", "--until-end", "--start", "latest", "--state", tmp_path)
    command = ("monitor", bench.broker.url(bench.source), *flags)
    bench.create(partitions=1)
    bench.send([{"heat": 1}])
    assert "there are no rows" in streamrobust(*command, status=1)[1]
    bench.send([{"heat": 2}, {"heat": 3}])
    assert [line["offset"] for line in streamrobust(*command)[0]] == [1, 2]
    bench.send([{"heat": 4}, {"heat": 5}])
    bench.delete_before(4)
    assert "retention has deleted everything before 4" in streamrobust(*command, status=1)[1]


def test_a_misspelt_key_is_named_and_can_be_put_right(bench, streamrobust):
    command = ("monitor", bench.broker.url(bench.source), "--out", bench.broker.url(bench.out), "--until-end")
    bench.send([{"device": "a", "heat": 1}])
    assert "'devcie'" in streamrobust(*command, "--key", "devcie", status=1)[1].splitlines()[-1]
    bench.send([{"device": "a", "heat": 2}])
    streamrobust(*command, "--key", "device", "--emit", "all")
    assert [line["offset"] for line in bench.lines()] == [1]


def test_a_misspelt_key_can_be_put_right_after_some_messages_were_committed(bench, streamrobust):
    command = ("monitor", bench.broker.url(bench.source), "--out", bench.broker.url(bench.out), "--until-end")
    bench.send([{"device": f"d{i % 9}", "heat": i} for i in range(9000)])
    streamrobust(*command, "--key", "devcie", status=1)
    streamrobust(*command, "--key", "device", "--emit", "all")
    assert len(bench.lines()) > 5000


def test_learn_and_predict(bench, streamrobust, tmp_path):
    """The learner holds its first lines back, so they come out long after their messages were read."""
    events = [{"device": f"d{i % 5}", "x": i % 17, "y": 3.5 * (i % 17) + i % 5} for i in range(1500)]
    source, model = bench.broker.url(bench.source), tmp_path / "model"
    bench.send(events)
    targets = {(m.partition(), m.offset()): json.loads(m.value())["y"] for m in bench.messages()}
    flags = ("--target", "y", "--key", "device", "--until-end", "--checkpoint-every", 30)
    to_output, _ = streamrobust("learn", source, *flags)
    streamrobust("learn", source, *flags, "--out", bench.broker.url(bench.out), "--save", model)
    assert in_order(to_output) == bench.lines()
    assert len(to_output) == len(events)
    streamrobust("predict", source, "--model", model, "--until-end", "--out", bench.broker.url(bench.group))
    predictions = {(it["partition"], it["offset"]): it["prediction"] for it in bench.lines(bench.group)}
    assert predictions == pytest.approx(targets, abs=0.1)


def test_a_login_from_a_file_and_a_missing_topic_give_one_line(bench, streamrobust, tmp_path):
    path = tmp_path / "client.properties"
    path.write_text(f"security.protocol=SASL_PLAINTEXT\nsasl.username=ada\nsasl.password={PASSWORD}\n")
    address = f"127.0.0.1:{bench.broker.ports['SASL_PLAINTEXT']}"
    _, said = streamrobust("monitor", f"kafka://{address}/absent", "--kafka-config", path, status=1)
    assert said == f"streamrobust: there is no topic absent at {address}\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "URL-out", "--state", "folder"], "leave out --state"),
        (["--out", "URL-out", "--dead-letter", "bad.jsonl"], "give --dead-letter a kafka:// address"),
        (["--out", "out.jsonl", "--group", "g"], "use --state alone"),
        (["--dead-letter", "URL"], "is the input"),
        (["--out", "URL-out", "--dead-letter", "URL-out"], "cannot take both"),
    ],
)
@pytest.mark.parametrize("client", ["kafka-python"])
def test_flags_that_would_break_delivery(bench, streamrobust, flags, message):
    url = bench.broker.url(bench.source)
    _, said = streamrobust("monitor", url, *(flag.replace("URL", url) for flag in flags), status=1)
    assert message in said


def test_the_broker_command_refuses_a_port_in_use(broker):
    with Command("broker", "--port", broker.port) as command:
        assert command.wait() == 1
        assert command.said == f"streamrobust: port {broker.port} is already in use\n"
