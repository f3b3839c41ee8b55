"""What the speed benchmark measures with, and that it runs. No test depends on a time."""

import pytest

from locum.simulations.bench.speed.prediction import run_python
from tests.support import locum


def test_a_programs_memory_is_its_own_and_not_that_of_the_process_that_measures():
    ballast = b"x" * 2**28
    small, large = (run_python("-c", f"b'x' * {size}") for size in (1, len(ballast) // 2))
    assert small.peak_mebibytes < 100 < 128 < large.peak_mebibytes < 256


@pytest.mark.slow
def test_each_program_is_timed_on_one_file_and_on_many():
    printed = locum("bench", "speed", "--files", 3, timeout=900).stdout
    assert printed.count("timm") == printed.count("int8") == 2
    assert printed.count("round") == 1
