"""A diff remembers which turns concern secret files. What it remembers must never hide a newer secret from it."""

from cortex.session.services import open_history


def diff_of(root, turn):
    with open_history(str(root)) as (history, _):
        return history.diff(turn, str)


def test_a_copy_stays_hidden_in_later_diffs_and_one_is_hidden_once_its_content_is_a_secret(root, session):
    plain = session.run("write('notes.txt', 'plain words')").turn
    assert "plain words" in diff_of(root, plain)
    (root / ".env").write_text("COLOUR=green\n")
    session.run("sh('rm .env')")
    (root / "copy.txt").write_text("COLOUR=green\n")
    for word in ("first", "second", "third"):
        edit = session.run(f"write('copy.txt', '{word} edit')").turn
        assert "copy.txt" in diff_of(root, edit) and f"{word} edit" not in diff_of(root, edit)
    later = [session.run(f"write('notes.txt', 'version {number}')").turn for number in range(3)]
    assert "version 1" in diff_of(root, later[1])
    (root / ".env").write_text("plain words")
    assert "version 1" not in diff_of(root, later[1])
