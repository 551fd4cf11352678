"""A file's birth time, compared with what the system's `stat` program says."""

import os
import subprocess
import sys

from cortex.util.birth_time import birth_time


def by_stat(path):
    option = ["-f", "%B"] if sys.platform == "darwin" else ["-c", "%W"]
    return int(subprocess.check_output(["stat", *option, path])) or None


def test_it_is_what_stat_prints_and_survives_changes(tmp_path):
    (tmp_path / "a").write_text("one")
    born = birth_time(str(tmp_path / "a"))
    assert (born and int(born)) == by_stat(tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / "b").write_text("two")
    os.utime(tmp_path / "b", (4e9, 4e9))
    assert birth_time(str(tmp_path / "b")) == born
    assert birth_time(str(tmp_path / "a")) is None


def test_a_link_is_not_followed(tmp_path):
    (tmp_path / "link").symlink_to("missing")
    born = birth_time(str(tmp_path / "link"))
    assert (born and int(born)) == by_stat(tmp_path / "link")
