import threading
from itertools import count, islice

import pytest

from stackbuild.base.workers import CORES, parallel_map


@pytest.mark.skipif(CORES < 2, reason="needs two cores")
def test_results_keep_their_order_when_a_later_one_ends_first():
    second_ended = threading.Event()

    def work(number):
        if number == 0:
            assert second_ended.wait(30)
        second_ended.set()
        return number

    assert list(parallel_map(work, range(20))) == list(range(20))


def test_only_a_few_items_are_taken_ahead():
    items = count()
    assert list(islice(parallel_map(str, items), 3)) == ["0", "1", "2"]
    assert next(items) <= 3 + CORES + 1


def test_a_failure_comes_in_its_turn():
    results = parallel_map(int, ["1", "two", "3"])
    assert next(results) == 1
    with pytest.raises(ValueError, match="two"):
        next(results)
