import hashlib
import os
import shutil

import numpy as np
import pytest

from locum.common.errors import InputError
from locum.common.system.parts import drop_unused_parts, read_whole, whole_digest, write_in_parts

MATRIX, OTHER = np.random.default_rng(0).normal(size=(2, 300, 400)).astype("f4")


def write(path, *arrays):
    content = b"start" + b"between".join(array.tobytes() for array in arrays) + b"end"
    write_in_parts(path, content, arrays, path.parent / "parts")
    return content


def test_files_come_back_whole_and_share_an_array_even_if_it_is_transposed(tmp_path):
    zeros = np.zeros_like(MATRIX)
    files = {"a": [MATRIX, MATRIX[0], zeros, zeros], "b": [MATRIX.T, OTHER, MATRIX]}
    files |= {"c": [np.triu(OTHER[:, :300])], "d": [np.triu(OTHER[:, :300]).T]}
    for name, arrays in files.items():
        content = write(tmp_path / name, *arrays)
        assert read_whole(tmp_path / name) == content
        assert whole_digest(tmp_path / name) == hashlib.sha256(content).hexdigest()
    assert sum(f.stat().st_size for f in tmp_path.rglob("*") if f.is_file()) < 2.5 * MATRIX.nbytes


def test_a_file_of_small_arrays_is_an_ordinary_one(tmp_path):
    assert write(tmp_path / "a", MATRIX[:9]) == (tmp_path / "a").read_bytes()


def test_a_damaged_part_shows_and_the_next_write_mends_it(tmp_path):
    content = write(tmp_path / "a", MATRIX)
    digest, [part] = whole_digest(tmp_path / "a"), (tmp_path / "parts").iterdir()
    part.write_bytes(b"cut")
    assert whole_digest(tmp_path / "a") != digest
    write(tmp_path / "b", MATRIX.T)
    assert read_whole(tmp_path / "a") == content


def test_a_file_taken_from_its_folder_says_so(tmp_path):
    write(tmp_path / "site/a", MATRIX)
    with pytest.raises(InputError, match="only within the site's folder"):
        read_whole(shutil.copyfile(tmp_path / "site/a", tmp_path / "a"))


def test_only_parts_that_are_long_unused_are_dropped(tmp_path):
    content, parts = write(tmp_path / "a", MATRIX), tmp_path / "parts"
    write(tmp_path / "gone", OTHER)
    for part in parts.iterdir():
        os.utime(part, (0, 0))
    write(tmp_path / "being written", OTHER + 1)
    drop_unused_parts(parts, [tmp_path / "a", tmp_path / "missing"])
    assert (len(list(parts.iterdir())), read_whole(tmp_path / "a")) == (2, content)
    assert read_whole(tmp_path / "being written")
