import pytest

from cortex.config import directories, paths
from cortex.types import CortexError
from support import make_files


@pytest.mark.parametrize("mark", [".git/HEAD", ".git", "cortex.toml", ".reflex/a.py"])
def test_the_project_is_found_from_a_subdirectory(root, mark):
    make_files(root, {mark: "", "src/deep/a.py": ""})
    assert paths.find_project(str(root / "src" / "deep")) == str(root)


def test_the_nearest_project_wins(repo):
    make_files(repo, {"vendor/lib/.git": "", "vendor/lib/src/a.py": ""})
    assert paths.find_project(str(repo / "vendor/lib/src")) == str(repo / "vendor/lib")


def test_dotfiles_in_git_do_not_make_the_home_directory_a_project(home):
    make_files(home, {".git/HEAD": "", "notes/a.txt": ""})
    assert paths.find_project(str(home / "notes")) == str(home / "notes")


def test_a_link_to_a_project_is_the_same_project(repo, tmp_path):
    (tmp_path / "link").symlink_to(repo)
    assert paths.find_project(str(tmp_path / "link")) == str(repo)


@pytest.mark.parametrize("name", ["missing", "file", "a\0b"])
def test_what_is_not_a_directory_is_refused(root, name):
    make_files(root, {"file": ""})
    with pytest.raises(CortexError, match="is not a directory"):
        paths.find_project(f"{root}/{name}")


def test_cortex_home_holds_everything(home):
    assert directories.data_directory() == directories.settings_directory() == str(home / "cortex")
    assert paths.project_directory("/a/app").startswith(str(home / "cortex"))
    assert paths.project_directory("/a/app") != paths.project_directory("/b/app")


def test_without_cortex_home_the_platforms_directories_are_used(home, monkeypatch):
    monkeypatch.delenv("CORTEX_HOME")
    monkeypatch.setattr("sys.platform", "linux")
    assert directories.data_directory() == f"{home}/.local/share/cortex"
    monkeypatch.setenv("XDG_DATA_HOME", f"{home}/data")
    monkeypatch.setenv("XDG_CONFIG_HOME", "relative/and/so/void")
    assert (directories.data_directory(), directories.settings_directory()) == (
        f"{home}/data/cortex",
        f"{home}/.config/cortex",
    )
    monkeypatch.setattr("sys.platform", "darwin")
    assert directories.settings_directory() == f"{home}/Library/Application Support/cortex"
