"""Metrics and other tools' layouts in files and pipes, with the flags that a user would try first."""

import gzip
import json
import os
import threading
import uuid
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.connectors import telemetry
from tests.streaming import MONDAY


@pytest.fixture(scope="module")
def requests():
    return [request for _, request in telemetry.fleet()]


def framed(requests, compress=bytes):
    messages = (compress(telemetry.as_protobuf(request)) for request in requests)
    return b"".join(len(message).to_bytes(4) + message for message in messages)


FORMS = {
    "json": lambda requests: b"".join(telemetry.as_json(request) + b"\n" for request in requests),
    "indented": lambda requests: b"".join(msgspec.json.format(telemetry.as_json(it)) for it in requests),
    "protobuf": framed,
    "zstd": lambda requests: framed(requests, lambda message: pa.compress(message, "zstd", asbytes=True)),
    "gzip": lambda requests: gzip.compress(framed(requests)),
    "unframed": lambda requests: b"".join(map(telemetry.as_protobuf, requests)),
}


def assert_finds_the_slow_host(outcome):
    assert outcome.status == 0, outcome.err
    critical = [line for line in outcome.lines if line["severity"] == "critical"]
    assert {(line["key"], line["fields"][0]["field"][:8]) for line in critical} == {
        ("host.name=web-b", "latency.")
    }
    assert critical[0]["labels"] == {"host.name": "web-b"}


@pytest.mark.parametrize("form", FORMS)
def test_otlp_files(command, requests, form):
    Path("metrics").write_bytes(FORMS[form](requests))
    assert_finds_the_slow_host(command("monitor metrics --emit incidents"))


@pytest.mark.parametrize("form", ["json", "protobuf"])
def test_otlp_in_a_pipe(command, requests, form):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[FORMS[form](requests)], daemon=True).start()
    assert_finds_the_slow_host(command("monitor pipe --emit incidents"))


@pytest.mark.parametrize("form", ["json", "protobuf"])
def test_a_file_that_grows_gives_what_one_run_gives(command, requests, form):
    whole = FORMS[form](requests)
    for size in (len(whole) // 2, len(whole)):
        Path("metrics").write_bytes(whole[:size])
        assert command("monitor metrics --emit all --state state --out resumed.csv").status == 0
    command("monitor metrics --emit all --out whole.csv")
    assert Path("resumed.csv").read_text() == Path("whole.csv").read_text()
    assert len(Path("whole.csv").read_text().splitlines()) == 1 + len(requests)


def test_a_saved_model_and_a_backtest_need_no_flags_either(command, requests):
    Path("past").write_bytes(framed(requests[:500]))
    Path("live").write_bytes(framed(requests[500:]))
    assert command("monitor past --save model").status == 0
    assert_finds_the_slow_host(command("monitor live --model model --emit incidents"))
    Path("all").write_bytes(framed(requests))
    assert {line["key"] for line in command("backtest all").lines} >= {"host.name=web-b"}


def answer(result, **more):
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}} | more)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_answers_are_merged_in_order_of_time(command, encoding):
    points = [[MONDAY + 60 * minute, "1"] for minute in range(3)]
    answers = [
        answer([{"metric": {"__name__": name, "job": "a"}, "values": points}]) for name in ("cpu", "heap")
    ]
    Path("answer").write_text("\n".join(json.dumps(json.loads(it), indent=2) for it in answers), encoding)
    outcome = command(f"monitor answer --emit all --encoding {encoding.removesuffix('-sig')}")
    assert [line["time"][14:16] for line in outcome.lines] == ["00", "01", "02"]
    assert "cpu, heap" in outcome.err


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (answer([]), "", "holds no series"),
        (answer([{"values": [[1, "1"]]}], warnings=["a store is down"]), "", "partial"),
        (answer([{"histograms": [[1, {"count": "1"}]]}]), "", "histogram_quantile"),
        (answer([{"values": [[1, "1"]]}])[:-9], "", "an answer of Prometheus"),
        ('{"resourceMetrics": []}\n', "", "no rows"),
        ('m note="text" 1704067200\n', "--format influx", "no rows"),
        ("m x=1\n" * 3, "--format influx", "no time"),
        ("m,host=a x=1 1704067200\n", "--key hots", "'hots' has no value"),
        ("m x=1 1704067200\n", "--format influx --time t", "leave out --time"),
        ("x\n1\n", "--start 2d", "--start is for"),
    ],
)
def test_input_of_which_nothing_is_understood_fails(command, text, flags, message):
    Path("input").write_text(text)
    outcome = command(f"monitor input {flags}")
    assert (outcome.status, message in " ".join(outcome.err.split())) == (1, True), outcome.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("monitor http://127.0.0.1:9090", "prometheus://HOST:PORT; not http://"),
        ("learn prometheus://127.0.0.1:9090 --target x", "for monitor and backtest"),
        ("monitor prometheus://127.0.0.1:9090", "--query heap=heap_bytes"),
    ],
)
def test_urls_that_cannot_be_read(command, line, message):
    outcome = command(line)
    assert (outcome.status, message in " ".join(outcome.err.split())) == (1, True), outcome.err


def test_hives_folders_give_a_key_but_no_field_and_uuids_are_spelt(command):
    device = uuid.UUID(int=7)
    for site in ("New%20York", "Oslo"):
        (folder := Path(f"lake/site={site}/year=2024")).mkdir(parents=True)
        pq.write_table(
            pa.table({"device": pa.array([device.bytes], pa.uuid()), "x": [1.0]}), folder / "0.parquet"
        )
    outcome = command("monitor lake --key site,device --emit all")
    assert [line["key"] for line in outcome.lines] == [f"New York,{device}", f"Oslo,{device}"]
    assert "Fields used: x\n" in outcome.err


def test_grafanas_units_scale(command):
    rows = [f"{310 + row % 7} ms,{1020 + row % 3} MiB,{row % 5} Main" for row in range(300)]
    Path("grafana.csv").write_text("\n".join(["p95,heap,street", *rows, "2.40 s,1.00 GiB,1 Main"]) + "\n")
    outcome = command("monitor grafana.csv")
    assert [(it["field"], it["value"]) for it in outcome.lines[-1]["fields"]][:1] == [("p95", 2.4)]
    assert "Fields used: heap, p95\n" in outcome.err


def test_a_column_that_some_rows_lack_is_not_advised_as_a_key(command):
    with Path("telegraf.json").open("w") as file:
        for minute in range(200):
            for name, tags in (("cpu", {}), ("http", {"port": "http"})):
                metric = {"name": name, "fields": {"x": minute % 7}, "tags": tags | {"host": "a"}}
                print(json.dumps(metric | {"timestamp": MONDAY + 60 * minute}), file=file)
    assert "Add name to --key" in command("monitor telegraf.json --key tags.host --time timestamp").err


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_labels_can_be_written_to_any_file(command, suffix):
    Path("cpu.lp").write_text(f"cpu,host=a,zone=b x=1 {MONDAY}\n")
    assert command(f"monitor cpu.lp --emit all --out out.{suffix}").status == 0
    if suffix == "csv":
        assert '{""host"":""a"",""zone"":""b""}' in Path("out.csv").read_text()
    else:
        assert pq.read_table("out.parquet")["labels"].to_pylist() == [[("host", "a"), ("zone", "b")]]
