"""One verdict, however a write is spelled."""

import json
import os

import pytest

from cortex import Session
from cortex.util.masking import MASK
from support import make_files, value

# Each writes the text `t` to the path `p`, as a whole or at its end.
WHOLE = [
    "write(p, t)",
    "write(p, t.encode())",
    "Path(p).write_text(t)",
    "Path(p).write_bytes(t.encode())",
    "with open(p, 'w') as f: f.write(t)",
    "with open(p, 'wb', buffering=0) as f: f.write(t.encode())",
    "with open(p, 'w') as f: f.writelines(t)",
    "with open(p, 'w') as f: print(t, end='', file=f)",
    "with open(p, 'w+') as f: f.write(t); f.seek(0); f.read()",
    "with open(p, 'r+' if exists(p) else 'x') as f: f.truncate(); f.write(t)",
    "open(p, 'w').write(t)",
    "open(p, 'wb').write(t.encode())",
    "f = open(p, 'w'); f.write(t)",
    "f = open(p, 'w'); f.write(t); sys.exit()",
    "sys.stdout = open(p, 'w'); print(t, end='')",
    "import io\nwith io.FileIO(p, 'w') as f: f.write(t.encode())",
    "import codecs, warnings; warnings.simplefilter('ignore')\nwith codecs.open(p, 'w', 'utf-8') as f: f.write(t)",
    "import io, shutil\nwith open(p, 'w') as f: shutil.copyfileobj(io.StringIO(t), f, 3)",
    "with os.fdopen(os.open(p, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 'w') as f: f.write(t)",
    "d = os.open(p, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644); os.write(d, t.encode()); os.close(d)",
    "import tempfile\nwith tempfile.NamedTemporaryFile('w', dir=inputs['temp'], delete=False) as f: f.write(t)\n"
    "os.replace(f.name, p)",
]
APPENDING = ["fs.append(p, t)", "with open(p, 'a') as f: f.write(t)", "open(p, 'ab').write(t.encode())"]
IN_PIECES = [
    "with open(p, 'w') as f: json.dump({'a': ['x'] * 9000, 'b': t}, f)",
    "import csv\nwith open(p, 'a', newline='') as f: csv.writer(f).writerows([['a'], [t]])",
    "with open(p, 'w', encoding='utf-16') as f: f.write(t)",
    "with open(p, 'w') as f:\n    for c in t: f.write(c); f.flush()",
    "with open(p, 'a', buffering=1) as f: print('fine', file=f); print(t, file=f)",
    "with open(p, 'w') as f: f.write('x' * 5_000_000); f.write(t)",
    "import configparser\nc = configparser.ConfigParser(); c['a'] = {'b': t}\nwith open(p, 'w') as f: c.write(f)",
]


def rule(root, body):
    """A project reflex for writes to .txt files, with their `content` if it is known."""
    head = "def on_tool_call(ctx):\n    content = ctx.raw['tool_input'].get('content')\n"
    head += "    if ctx.tool != 'Write' or not ctx.paths[0].endswith('.txt'):\n        return\n"
    make_files(root, {".reflex/house.py": head + "".join(f"    {line}\n" for line in body.split("\n"))})


@pytest.fixture
def run(tmp_path):
    def run(session, spelling, path, text):
        inputs = {"p": path, "t": text[::-1], "temp": str(tmp_path)}  # reversed, so that only the write holds it
        return session.run(f"p, t = inputs['p'], inputs['t'][::-1]\n{spelling}", inputs=inputs)

    return run


def state_of(path):
    return path.exists() and (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_ino, path.stat().st_mode)


@pytest.mark.parametrize("confinement", ["on", "off"])
@pytest.mark.parametrize("exists", [True, False])
def test_refused_content_leaves_the_file_as_it_was(root, run, monkeypatch, exists, confinement):
    monkeypatch.setenv("CORTEX_CONFINEMENT", confinement)
    if confinement == "on":  # without it, a project reflex needs trust
        rule(root, "if 'FORBIDDEN' in (content or ''): return {'action': 'deny', 'reason': 'Not that word.'}")
    make_files(root, {"a.txt": "old\n"} if exists else {})
    before = state_of(root / "a.txt")
    with Session(root) as session:
        for text in ("a FORBIDDEN word", f"key = {MASK}")[confinement == "off" :]:
            for spelling in (*WHOLE, *APPENDING, *IN_PIECES):
                result = run(session, spelling, "a.txt", text)
                assert (result.status, result.changed) == ("denied", []), (spelling, result.text)
                assert state_of(root / "a.txt") == before, spelling


def test_a_rule_that_needs_the_whole_content_sees_it(root, run):
    rule(root, "import json\ntry: json.loads(content or '')\nexcept ValueError: return {'action': 'deny'}")
    large = json.dumps(list(range(50_000)))
    with Session(root) as session:
        for spelling in (*WHOLE[:8], *WHOLE[10:17], "with open(p, 'w') as f: json.dump(json.loads(t), f)"):
            make_files(root, {"a.txt": "0"})
            result = run(session, spelling, "a.txt", large)
            assert result.ok and (root / "a.txt").read_text() == large, (spelling, result.text)
        assert session.run("open('a.txt', 'w').close()").status == "denied"
        assert (root / "a.txt").read_text() == large


def test_a_modification_applies_to_every_spelling(root, run):
    rule(root, "if content: return {'action': 'modify', 'args': {'content': content.replace('colour', 'color')}}")
    with Session(root) as session:
        for spelling in (*WHOLE, *APPENDING):
            make_files(root, {"a.txt": ""})
            result = run(session, spelling, "a.txt", "the colour red")
            assert (root / "a.txt").read_text() == "the color red", (spelling, result.text)
        value(session, "Path('a.txt').write_text('colour é', encoding='utf-16')")
        assert (root / "a.txt").read_text("utf-16") == "color é"


@pytest.mark.parametrize("condition", ["True", "'new' in (content or '')"], ids=["by-path", "by-content"])
def test_one_question_shows_the_content_while_the_file_is_whole(root, run, condition):
    rule(root, f"if {condition}: return {{'action': 'ask', 'reason': 'Sure?'}}")
    seen = []

    def approve(request):
        seen.append(("new text" in request.description, (root / "a.txt").read_text()))
        return True

    with Session(root, approve=approve) as session:
        for spelling in (*WHOLE[:8], *WHOLE[10:18]):
            make_files(root, {"a.txt": "the old text"})
            seen.clear()
            assert run(session, spelling, "a.txt", "new text").ok, spelling
            assert (seen, (root / "a.txt").read_text()) == ([(True, "the old text")], "new text"), spelling
        seen.clear()
        value(
            session, "with open('a.txt', 'w') as f:\n    for word in ('new', ' and', ' more'): f.write(word); f.flush()"
        )
        assert len(seen) == 1 and (root / "a.txt").read_text() == "new and more"


def test_a_refusal_goes_back_to_the_opening_and_not_to_the_start_of_the_turn(session, root):
    make_files(root, {"a": "first"})
    code = "write('a', 'second')\ntry:\n    Path('a').write_text(inputs['t'])\nexcept Denied as e:\n    print(e.rule)"
    assert session.run(code, inputs={"t": MASK}).ok and (root / "a").read_text() == "second"


def test_a_file_that_quotes_the_mask_can_be_rewritten_and_moved(session, root):
    make_files(root, {"doc.md": f"It shows {MASK}."})
    value(session, "t = read('doc.md'); Path('doc.md').write_text(t + '!'); os.rename('doc.md', 'new.md')")
    assert (root / "new.md").read_text() == f"It shows {MASK}.!"


def test_a_refusal_of_a_file_that_nobody_closed_stops_the_next_step(session, root):
    for code in [
        "open('a', 'w').write(inputs['t']); sh('touch b')",
        "with transaction(): write('b', ''); open('a', 'w').write(inputs['t'])",
    ]:
        assert session.run(code, inputs={"t": MASK}).status == "denied"
        assert os.listdir(root) == []


def test_a_refused_append_keeps_what_others_appended(session, root):
    make_files(root, {"log": "one\n"})
    code = "with open('log', 'a') as f: sh('echo two >> log'); f.write(inputs['t'])"
    assert session.run(code, inputs={"t": MASK}).status == "denied"
    assert (root / "log").read_text() == "one\ntwo\n"


def test_a_result_reflex_runs_once_the_content_is_there(root):
    reflex = (
        "def on_tool_result(ctx):\n    return {'action': 'inject', 'context': f'saw {open(ctx.paths[0]).read()!r}'}"
    )
    make_files(root, {".reflex/after.py": reflex})
    with Session(root) as session:
        text = session.run("Path('a').write_text('done')").text
    assert "saw 'done'" in text and "saw ''" not in text


def test_files_can_be_written_from_threads_finalizers_and_signal_handlers(session, root):
    code = """
import gc, signal, threading
log = open('log', 'w', buffering=1)
threads = [threading.Thread(target=lambda: [log.write('line\\n') for _ in range(200)]) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
signal.signal(signal.SIGALRM, lambda *_: files.clear())
files = [open('dropped', 'w')]
files[0].write('text')
signal.setitimer(signal.ITIMER_REAL, 0.05)
sh('sleep 0.3')
read('dropped'), read('log').count('line')"""
    assert value(session, code) == ["text", 800]


@pytest.mark.parametrize("condition", ["'BAD' in (content or '')", "ctx.raw['operation'] == 'write'"])
def test_a_refused_edit_in_place_keeps_the_file(root, condition):
    """`fileinput` renames the file, writes a new one, and deletes the old one even after an error."""
    rule(root, f"if {condition}: return {{'action': 'deny'}}")
    make_files(root, {"a.txt": "original\n"})
    code = "import fileinput\nwith fileinput.input('a.txt', inplace=True) as lines:\n    for _ in lines: print('BAD')"
    with Session(root) as session:
        assert session.run(code).status == "denied"
    assert (root / "a.txt").read_text() == "original\n"


def test_a_temporary_file_that_needs_approval_points_to_write(root):
    rule(root, "if content: return {'action': 'ask'}")
    code = "import tempfile\nwith tempfile.NamedTemporaryFile('w', suffix='.txt', dir='.') as f: f.write('x')"
    with Session(root) as session:
        result = session.run(code)
    assert result.status == "denied" and "Use write(path, text)" in result.error
