"""Periods, as people type them."""

from datetime import datetime

import pytest

from streamrobust.monitor.periods import Period, read_periods
from streamrobust_connectors import StreamError

LAST = "23:59:59.999999"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **settings):
        (path := tmp_path / "periods.csv").write_text(text, encoding=encoding)
        return read_periods(path, **{"key": None, "timed": True} | settings)

    return read


def micros(text):
    return round(datetime.fromisoformat(f"2024-{text}Z").timestamp() * 1e6)


@pytest.mark.parametrize(
    ("row", "settings", "start", "end"),
    [
        ("2024-03-14 15:09,2024-03-14T16:00:00Z", {}, "03-14 15:09", "03-14 16:00"),
        ("2024-03-14,2024-03-14", {}, "03-14 00:00", f"03-14 {LAST}"),
        ("Thu 14.03.2024,Thu 14.03.2024", {}, "03-14 00:00", f"03-14 {LAST}"),
        ("14.03.2024,15.03.2024 00.00", {}, "03-14 00:00", "03-15 00:00"),
        ("2024-03-14,", {}, "03-14 00:00", f"03-14 {LAST}"),
        ("2024-03-14 15:09,", {}, "03-14 15:09", "03-14 15:09"),
        ("14 Mar 2024 15:09,15 Mar 2024", {}, "03-14 15:09", f"03-15 {LAST}"),
        ("2024-03-14,2024-03-15 00:00", {}, "03-14 00:00", "03-15 00:00"),
        ("2024-03-14 15:09,4:30 pm", {}, "03-14 15:09", "03-14 16:30"),
        ("2024-03-14 23:00,01:00", {}, "03-14 23:00", "03-15 01:00"),
        ("3/4/2024 10:00,3/14/2024 11:00", {}, "03-04 10:00", "03-14 11:00"),
        ("3/4/2024,3/4/2024", {"time_format": "%d/%m/%Y %H:%M"}, "04-03 00:00", f"04-03 {LAST}"),
        ("2024-03-14 15:09,2024-03-14 16:00", {"time_format": "ms"}, "03-14 15:09", "03-14 16:00"),
        ("1710374400,1710460800", {}, "03-14 00:00", "03-15 00:00"),
        ("20240314,20240314", {"time_format": "%Y%m%d"}, "03-14 00:00", f"03-14 {LAST}"),
        ("2024-03-31,2024-03-31", {"time_zone": "Europe/Berlin"}, "03-30 23:00", "03-31 21:59:59.999999"),
        ("2024-03-31 01:00,04:00", {"time_zone": "Europe/Berlin"}, "03-31 00:00", "03-31 02:00"),
    ],
)
def test_times(read, row, settings, start, end):
    assert read(f"Start,End\n{row}\n", **settings) == [Period(micros(start), micros(end))]


def test_a_date_in_a_column_of_its_own(read):
    periods = read("date,start,end\n2024-03-14,22:00,02:00\n2024-03-16,,\n")
    assert periods == [
        Period(micros("03-14 22:00"), micros("03-15 02:00")),
        Period(micros("03-16 00:00"), micros(f"03-16 {LAST}")),
    ]


def test_keys(read):
    text = "start,end,Host,disk\n1,2,web-1,a\n1,,web-*,\n1,2,,\n1,2,[db]*,a\n"
    periods = read(text, key="host,disk", timed=False)
    keys = ["web-1,a", 'web-2,"b,c"', "[db]1,a", "d,a"]
    assert [list(filter(period.covers, keys)) for period in periods] == [keys[:1], keys[:2], keys, keys[2:3]]
    assert periods[1][:2] == (1, 1)
    (whole,) = read('start,end,key\n1,2,"web-1,a"\n', key="host,disk", timed=False)
    assert list(filter(whole.covers, keys)) == keys[:1]
    (part,) = read("start,end,disk\n1,2,a\n", key="host,disk", timed=False)
    assert list(filter(part.covers, keys)) == ["web-1,a", "[db]1,a", "d,a"]


def test_series_of_metrics_are_found_by_their_labels(read):
    text = 'start,end,Host,key,note\n1,2,web-*,,disk\n1,2,,"host=db,port=80",\n1,2,,,power\n1,2,,db,\n'
    keys = ["host=web-1,port=80", "host=db,port=80", "host=db,port=81", "port=80"]
    periods = read(text, key="@labels", timed=False)
    assert [list(filter(period.covers, keys)) for period in periods] == [keys[:1], keys[1:2], keys, []]


def test_a_file_with_no_periods(read):
    assert read("start,end\n") == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("begin,end\n1,2\n", "there is no field 'start'"),
        ("start,end\n2024-01-02,2024-01-01\n", "line 2: it ends before it starts"),
        ("start,end\n2024-01-02,\n2024-01-02,soon\n", "line 3: 'soon' is not a time: write it as 2024-"),
        ("start,end\n3/4/2024,3/5/2024\n", "line 2: cannot tell the day from the month in '3/4/2024': write"),
        ("start,end\n45000,45001\n", "line 2: '45000' is not a time: write"),
        ("start,end,why\n2024-01-02,2024-01-02,Störung\n", "save it as CSV in UTF-8"),
    ],
)
def test_errors_advise_only_what_helps(read, text, message):
    with pytest.raises(StreamError, match=f"periods.csv.*{message}") as error:
        read(text, "cp1252")
    assert "--" not in str(error.value)
