"""The speed benchmark's arithmetic, and that its parts run. No test depends on a time."""

import pytest

from locum.simulations.bench.speed.timing import Row, run_python
from tests.support import locum


def test_a_goal_is_met_only_by_a_ratio_in_locums_favour():
    assert Row("a", 2, "b", 6, goal=3).cells == ["a", "b", "2 s", "6 s", "3", "3, met"]
    assert Row("a", 6, "b", 2, goal=3).cells[4:] == ["0.333", "3, missed"]


def test_a_programs_memory_is_its_own_and_not_that_of_the_process_that_measures():
    ballast = b"x" * 2**28
    small, large = (run_python("-c", f"print(len(b'x' * {size}))") for size in (1, 2**27))
    assert (small.printed, large.printed) == ("1", str(len(ballast) // 2))
    assert small.megabytes < 100 < 128 < large.megabytes < 256


@pytest.mark.slow
def test_more_sites_than_flower_has_nodes_are_simulated():
    printed = locum("bench", "speed", "--only", "sites", "--sites", 17, timeout=900).stdout
    assert "simulate 17 sites: peak memory" in printed
