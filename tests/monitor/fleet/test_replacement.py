import numpy as np
import pytest

from streamrobust.monitor.incidents.record import pages
from tests.monitor.support import long, servers, turn_of, watch


def replaced(overlap, rows=500):
    """Keys 6 to 11 take the places of 0 to 5, one every few rows."""
    turn, key = np.ogrid[:rows, :12]
    change = 200 + 3 * (key % 6)
    return np.where(key < 6, turn < change, turn >= change - overlap)


@pytest.mark.parametrize("overlap", [-3, 0, 15])
def test_a_rolling_replacement_is_no_page(overlap):
    found = watch(long(replaced(overlap), **servers(500, 12)))
    assert not pages(found)
    assert not [it for it in found if it.status == "ongoing" and it.row == found[-1].row and it.key < "h006"]


def test_each_new_key_excuses_only_one():
    present = replaced(0)
    present[:, 9] = False
    assert [it.lacks_rows for it in pages(watch(long(present, **servers(500, 12))))] == [True]


def test_the_first_keys_of_a_stream_replace_nobody():
    present = np.ones((200, 6), bool)
    present[100:, 2] = False
    assert [it.key for it in pages(watch(long(present, step=5, **servers(200, 6))))] == ["h002"]


def test_a_late_heir_closes_the_page():
    present = np.ones((400, 6), bool)
    present[200:, 0] = present[:220, 5] = False
    opened, closed = (it for it in watch(long(present, **servers(400, 6))) if it.lacks_rows)
    assert (opened.is_critical, closed.status, turn_of(closed)) == (True, "closed", pytest.approx(220, abs=1))


def test_a_dead_key_is_retired_after_the_stated_time():
    present = np.ones((600, 4), bool)
    present[200:, 1] = False
    found = watch(long(present, **servers(600, 4)), retire_after="3h")
    opened, closed = (it for it in found if it.lacks_rows)
    assert (turn_of(opened), turn_of(closed)) == pytest.approx((209, 379), abs=2)


@pytest.mark.parametrize(("has_heir", "paged"), [(True, []), (False, ["h000"])])
def test_with_intervals_a_replaced_key_is_no_fall_in_its_count(has_heir, paged):
    present = np.random.default_rng(0).random((60 * 300, 4)) < 0.9
    present[60 * 200 :, 0] = present[: 60 * 200 if has_heir else None, 3] = False
    columns = long(present, step=1, ms=servers(60 * 300, 4)["ms"])
    assert [it.key for it in pages(watch(columns, every="1m"))] == paged


@pytest.mark.parametrize(
    ("old", "other", "new", "pages_for"),
    [
        ("db-{}", "web-{}", "web-99", ["db-0"]),
        ("db{}", "web{}", "db9", []),
        ("shop-db-7f9c-x{}", "shop-web-5d2a-x{}", "shop-web-5d2a-qrstv", ["shop-db-7f9c-x0"]),
        ("shop-db-7f9c-x{}", "shop-web-5d2a-x{}", "shop-db-11e4-qrstv", []),
        ("blue-{}", "db-{}", "green-0", []),
        ("10.0.1.{}", "10.0.2.{}", "10.0.2.9", []),
    ],
)
def test_a_new_key_of_another_family_excuses_no_death(old, other, new, pages_for):
    present = np.ones((400, 7), bool)
    present[200:, 0] = present[:203, 6] = False
    names = [pattern.format(i) for pattern in (old, other) for i in range(3)]
    assert [it.key for it in pages(watch(long(present, host=[*names, new], **servers(400, 7))))] == pages_for


def test_the_last_key_of_a_long_surge_has_an_heir_too():
    turn, key = np.ogrid[:400, :40]
    change = 200 + 2 * (key % 20)
    present = np.where(key < 20, turn < change, turn >= change - 3)
    assert not pages(watch(long(present, **servers(400, 40))))
