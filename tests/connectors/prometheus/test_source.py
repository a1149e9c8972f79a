"""What a real server cannot be made to do on demand, from a scripted one."""

import base64
import math
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import pytest

from streamrobust_connectors import StreamError
from streamrobust_connectors.prometheus import RangeQueries, Server, client, source
from tests.connectors import servers

START = (int(datetime.now(UTC).timestamp()) // 60 - 200) * 60


class Scripted(servers.Server):
    """`value` gives a host's value at a minute, or None. The `faults` are the first answers."""

    def __init__(self, value=lambda query, host, minute: minute, faults=(), **options):
        super().__init__(self._answer, **options)
        self._value, self._faults, self.forms = value, list(faults), []
        self.address = self.url.replace("https", "prometheus+https").replace("http:", "prometheus:")

    def _answer(self, request):
        self.forms.append(form := dict(parse_qsl(request.body.decode())))
        times = range(int(float(form["start"])), min(int(float(form["end"])), START + 99 * 60) + 1, 60)
        result = []
        for host in "ab":
            values = [(at, self._value(form["query"], host, (at - START) // 60)) for at in times]
            if values := [[at, str(value)] for at, value in values if value is not None]:
                result.append({"metric": {"host": host, "job": "shop"}, "values": values})
        answer = {"status": "success", "data": {"resultType": "matrix", "result": result}}
        if self._faults and (fault := self._faults.pop(0)):
            return (
                fault
                if isinstance(fault, tuple)
                else (200, answer | {"data": {"result": result[:1]}} | fault)
            )
        return 200, answer


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(source, "LONGEST_PAUSE_SECONDS", 0.01)


def queries(server, listed=("x",), **options):
    start = datetime.fromtimestamp(START - 30, UTC)
    return RangeQueries(server, {name: name for name in listed}, start=start, until_end=True, **options)


def rows_of(chunks):
    """Return each row as its minute and its other cells, with None for a missing value."""
    rows = (row for chunk in chunks for batch in chunk.batches for row in batch.rows.to_pylist())
    return [
        ((row.pop("@time").timestamp() - START) // 60, *(None if it != it else it for it in row.values()))
        for row in rows
    ]


def read(server, *listed, **options):
    return rows_of(queries(server, *listed, **options).chunks(10**6))


WHOLE = [(minute, f"host={host},job=shop", minute) for minute in range(100) for host in "ab"]


def test_queries_are_fields_and_any_span_can_be_resumed():
    def value(query, host, minute):
        return minute if "x" in query else "+Inf" if host == "b" and minute % 2 else None

    expected = [(*row, math.inf if "=b" in row[1] and row[0] % 2 else None) for row in WHOLE]
    with Scripted(value) as server:
        chunks = [chunk for chunk in queries(server.address, "xy").chunks(50) if chunk.batches]
        resumed = queries(server.address, "xy")
        resumed.resume(chunks[1].bookmark)
        rest = rows_of(resumed.chunks(10**6))
    assert [row[:3] for row in rows_of(chunks)] == WHOLE
    assert rows_of(chunks[:2]) + rest == expected


def test_labels_that_the_key_leaves_out_join_the_fields_name():
    with Scripted() as server:
        chunk = next(chunk for chunk in queries(server.address, key="job").chunks(10**6) if chunk.batches)
    assert chunk.batches[0].rows.drop_columns("@time").to_pylist()[1] == {
        "job": "shop",
        "x{host=a}": 1,
        "x{host=b}": 1,
    }


@pytest.mark.parametrize(
    "fault",
    [
        {"warnings": ["receive series from store-2: connection refused"]},
        {"isPartial": True},
        (503, b"Service Unavailable"),
        (429, {}),
        (404, b"<html>no upstream</html>"),
        (200, b"<html>maintenance</html>"),
    ],
)
def test_an_outage_or_a_partial_answer_is_waited_out(fault, caplog):
    with Scripted(faults=[None, fault, fault, fault]) as server:
        assert read(server.address) == WHOLE
    assert (caplog.text.count("waiting for it"), caplog.text.count("answers again")) == (1, 1)
    assert server.forms[0]["partial_response"] == "false"


def test_a_warning_about_the_query_is_no_partial_answer():
    answer = {
        "status": "success",
        "data": {"result": []},
        "warnings": ["PromQL info: metric might not be a counter"],
    }
    with servers.Server(lambda request: (200, answer)) as server:
        assert read(server.url.replace("http", "prometheus")) == []


def test_a_run_that_is_meant_to_end_gives_up(monkeypatch):
    monkeypatch.setattr(source, "PATIENCE_SECONDS", 0.05)
    with Scripted(faults=[{"isPartial": True}] * 1000) as server, pytest.raises(StreamError, match="partial"):
        read(server.address)


def test_an_answer_over_the_limit_is_asked_for_in_halves(monkeypatch):
    monkeypatch.setattr(client, "MAX_ANSWER_BYTES", 500)
    with Scripted() as server:
        assert read(server.address) == WHOLE


@pytest.mark.parametrize("scraping", [True, False])
def test_when_all_series_die_they_are_blank_unless_the_server_itself_was_down(scraping):
    def value(query, host, minute):
        return minute if minute < 40 or minute > 60 or (scraping and "up" in query) else None

    with Scripted(value) as server:
        rows = read(server.address)
    gap = [(minute, key, None) for minute, key, _ in WHOLE[80:122]]
    assert rows == WHOLE[:80] + gap * scraping + WHOLE[122:]


def test_series_that_are_slower_than_the_step_get_no_blanks():
    with Scripted(lambda query, host, minute: minute if "up" in query or not minute % 3 else None) as server:
        assert read(server.address) == [row for row in WHOLE if not row[0] % 3]


@pytest.mark.parametrize(
    ("query", "is_selector"),
    [
        ("a:b_c", True),
        ('{job="a}b", x!~`\\`}', True),
        ("a{} / b{}", False),
        ("rate(a[5m])", False),
        ("1", False),
    ],
)
def test_only_a_bare_selector_is_rewritten(query, is_selector):
    with Scripted() as server:
        read(server.address, [query], step=timedelta(minutes=1))
    assert server.forms[0]["query"] == (f"last_over_time({query}[60000ms])" if is_selector else query)


def test_tls_a_login_headers_and_a_prefix(tmp_path):
    certificate = servers.make_certificate(tmp_path, "mimir")
    with Scripted(certificate=certificate) as server:
        url = server.address.replace("//", "//ada:p%40ss@") + "/mimir/"
        assert read(known := Server(url, headers={"X-Scope-OrgID": "a|b"}, ca=certificate[0])) == WHOLE
        with pytest.raises(StreamError, match="not trusted"):
            read(url)
    request = server.taken[0]
    assert (request.path, request.headers["X-Scope-OrgID"]) == ("/mimir/api/v1/query_range", "a|b")
    assert request.headers["Authorization"] == f"Basic {base64.b64encode(b'ada:p@ss').decode()}"
    assert "ada" not in str(known)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, b""), "refused the login"),
        ((404, b"404 page not found"), "needs another path"),
        ((302, b""), "answered 302"),
        ((200, b"<html>"), "is no Prometheus"),
    ],
)
def test_what_waiting_would_not_mend_is_refused(answer, message):
    with Scripted(faults=[answer]) as server, pytest.raises(StreamError, match=message) as caught:
        read(server.address.replace("//", "//ada:hunter2@"))
    assert "hunter2" not in str(caught.value)
    assert len(server.forms) == 1


def test_a_header_cannot_hold_another():
    with pytest.raises(StreamError, match="on one line"):
        Server("prometheus://127.0.0.1", headers={"A": "b\r\nC: d"})
