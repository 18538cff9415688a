"""A pause of the collector always ends."""

import gc

from graphcore.runtime.garbage import collector_paused
from tests.processes import in_a_child


def test_a_child_that_is_forked_during_a_pause_collects():
    with collector_paused():
        assert (gc.isenabled(), in_a_child(lambda: int(gc.isenabled()))) == (False, 1)
    assert gc.isenabled()


def test_a_collector_that_the_user_has_turned_off_stays_off(no_automatic_collection):
    with collector_paused():
        pass
    assert not gc.isenabled()
