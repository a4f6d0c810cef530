"""Ranks that meet with no process group."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchloom._core.meeting import Meeting, RankLeftError, listen


@pytest.mark.parametrize("on_one_node", [True, False])
def test_values_come_in_the_order_of_the_ranks_until_one_leaves(tmp_path, on_one_node):
    def rank(number):
        time.sleep(0.05 * (3 - number))  # The last rank connects first.
        places = (None, None) if on_one_node else (listener, f"127.0.0.1:{listener.getsockname()[1]}")
        with Meeting(number, 4, tmp_path, *places) as meeting:
            rounds = [meeting.gather({"rank": number, "round": each}) for each in range(2)]
            if number != 2:
                with pytest.raises(RankLeftError):
                    meeting.gather(None)
            return rounds

    with listen("127.0.0.1") as listener, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(rank, range(4)))
    assert found == [[[{"rank": number, "round": each} for number in range(4)] for each in range(2)]] * 4
