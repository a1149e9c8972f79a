import numpy as np
import pytest

from streamrobust.monitor.incidents.record import pages
from tests.monitor.support import long, servers, turn_of, watch

ROLES = ["web"] * 10 + ["db"] * 5


def unlike_roles(rows=600):
    fields = servers(rows, 15)
    fields["ms"][:, 10:] *= 6
    return fields


def test_a_key_that_is_bad_from_the_first_row_pages_with_no_warm_up():
    fields = unlike_roles()
    fields["ms"][:, 3] *= 3
    columns = long(role=ROLES, **fields)
    (page,) = pages(watch(columns, peers="role"))
    assert (page.key, page.fields[0].field, round(page.fields[0].expected / 5)) == ("h003", "ms", 10)
    assert turn_of(page) < 12
    assert not pages(watch(columns))
    assert not pages(watch(columns, peers="role", direction="down"))


def test_a_key_that_has_always_leaked_pages_and_closes_when_it_is_like_the_others_again():
    fields = unlike_roles(2000)
    fields["mb"][:1800, 12] *= 1 + np.arange(1800) / 3000
    found = [it for it in watch(long(role=ROLES, **fields), peers="role") if it.is_critical]
    assert {it.key for it in found} == {"h012"}
    assert found[-1].status == "closed"


def test_what_all_peers_do_at_once_sets_none_of_them_apart():
    fields = unlike_roles(40)
    fields["ms"][20:] *= 4
    assert not watch(long(role=ROLES, **fields), peers="role")


def test_two_keys_are_too_few_to_compare():
    fields = servers(40, 2)
    fields["ms"][:, 0] *= 5
    assert not watch(long(role=["web"] * 2, **fields), peers="role")


def test_small_counts_set_no_key_apart_and_keep_no_page_open():
    errors = np.random.default_rng(0).poisson(0.3, (4000, 15)).astype(float)
    errors[3000:3040, 2] += 20
    found = [it for it in watch(long(role=ROLES, errors=errors), peers="role") if it.is_critical]
    assert [it.key for it in pages(found)] == ["h002"]
    assert (found[-1].status, turn_of(found[-1])) == ("closed", pytest.approx(3100, abs=60))
