from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from streamrobust.core.times import as_moment
from streamrobust.monitor import Monitor
from streamrobust_connectors import StreamError
from tests.streaming import as_batches, feed

RIGHT = datetime(2024, 3, 14, 15, 9, tzinfo=UTC)


def read(times, time_format=None, cuts=(), zone=None):
    monitor = Monitor(time="t", time_format=time_format, time_zone=zone, emit="all")
    lines, rejects = feed(monitor, as_batches({"t": times, "x": [1] * len(times)}, cuts))
    return [line["time"] for line in lines], [reject.cause for reject in rejects]


@pytest.mark.parametrize(
    ("written", "time_format"),
    [
        ("2024-03-14T15:09:00Z", None),
        ("2024-03-14 15:09", None),
        ("2024-03-14T16:09:00.000+01:00", None),
        ("2024-03-14T10:09:00-0500", None),
        ("2024/03/14 15:09:00", None),
        ("14/03/2024 15:09", None),
        ("3/14/24 3:09 PM", None),
        ("14.03.2024 15.09.00", None),
        ("14-Mar-2024 15:09", None),
        ("March 14, 2024 3:09 pm", None),
        ("Thu, 14 Mar 2024 15:09:00 GMT", None),
        ("14/Mar/2024:16:09:00 +0100", None),
        (1710428940, None),
        ("1710428940", None),
        (1710428940.0, None),
        (1710428940000, None),
        (1710428940000000000, None),
        (RIGHT, None),
        (1710428940000, "ms"),
        (45365.63125, "serial"),
        ("202403141509", "%Y%m%d%H%M"),
    ],
    ids=str,
)
def test_spellings_of_a_time(written, time_format):
    assert read([written], time_format) == ([RIGHT], [])


def test_a_date_and_a_time_of_day_in_two_columns():
    for day, hour in [("14/03/2024", "15.09.00"), (date(2024, 3, 14), RIGHT.time())]:
        columns = {"Date": [day], "Time": [hour], "x": [1]}
        (line,), _ = feed(Monitor(time=["date", "time"], emit="all"), as_batches(columns))
        assert line["time"] == RIGHT


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("01/02/2024", "cannot tell the day from the month in '01/02/2024': pass --time-format"),
        (45365, "may be a spreadsheet's date: pass --time-format serial"),
        (20240314, "may be a date: pass --time-format"),
    ],
)
def test_an_ambiguous_time_asks_for_its_format(written, message):
    with pytest.raises(StreamError, match=message):
        read([written])


@pytest.mark.parametrize("cuts", [(), (1,)])
def test_the_format_or_an_earlier_date_settles_the_order(cuts):
    assert read(["13/01/2024", "01/02/2024"], None, cuts)[0][1].month == 2
    assert read(["01/13/2024", "01/02/2024"], None, cuts)[0][1].month == 1
    assert [read(["01/02/2024"], order)[0][0].month for order in ("day-first", "month-first")] == [2, 1]


def test_a_row_without_a_time_is_rejected():
    times, causes = read(["2024-03-14 15:09", "2024-02-30", "2024-03-14 25:00", "soon", None, "1e300"])
    assert times == [RIGHT]
    assert causes == [
        *(
            f"'t' is not a time (see --time-format): {text!r}"
            for text in ("2024-02-30", "2024-03-14 25:00", "soon")
        ),
        "'t' has no value",
        "'t' is not a time (see --time-format): '1e300'",
    ]


def test_a_time_that_does_not_fit_the_given_format_names_it():
    _, causes = read(["03/12/2024", "03/13/2024"], "day-first")
    assert causes == ["'t' is not a time in the format day-first: '03/13/2024'"]


def test_a_zoned_column_is_read_in_utc():
    assert read(pa.array([RIGHT], pa.timestamp("ns", "Asia/Tokyo"))) == ([RIGHT], [])


def test_every_form_of_iso_8601_is_read_as_the_detectors_read_it():
    days = "2024-03-14", "20240314", "2024-W11-4"
    clocks = "T15", " 15", "T1509", "T15:09", "T150926", "T15:09:26,5", "T15:09:26.123456789"
    texts = [day + clock + zone for day in days for clock in clocks for zone in ("", "Z", "+01", "-0530")]
    right = [as_moment(text, "t")[0] for text in texts]
    for cuts in ((), range(len(texts))):  # Alone, some take Arrow's way.
        assert [time.timestamp() for time in read(texts, None, cuts)[0]] == right


@pytest.mark.parametrize("cuts", [(), range(0, 400, 7)])
def test_a_wrong_clock_does_not_decide_which_autumn_hour_it_is(cuts):
    seconds = 1_761_433_200 + 60 * np.arange(200)
    local = [f"{datetime.fromtimestamp(it, ZoneInfo('Europe/Berlin')):%F %T}" for it in seconds.tolist()]
    texts = [text for right in local for text in (right, "2099-01-01 00:00:00")]
    times, _ = read(texts, None, cuts, "Europe/Berlin")
    assert [time.timestamp() for time in times[::2]] == seconds.tolist()
