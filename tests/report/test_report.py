import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex import Session, tool_schema
from cortex.report.text import Section, fit
from support import value


def within_budget(text, characters=10_000):
    return len(text) <= characters and len(text.encode()) <= 20 * 1024 and len(text.splitlines()) <= 2000


@given(
    st.lists(st.tuples(st.text("aé😀\n", min_size=1, max_size=5), st.integers(0, 9000)), max_size=5),
    st.integers(500, 50_000),
)
def test_any_passages_fit(pieces, limit):
    whole = [piece * count for piece, count in pieces]
    texts = fit([Section(text) for text in whole], limit, lambda count: f"[{count}]")
    assert within_budget("\n".join(filter(None, texts)), limit)
    assert all(text == original or "[" in text for text, original in zip(texts, whole, strict=True))


@pytest.mark.parametrize("line", ["'line %d' % n", "'😀' * 50", "''", "'x' * 300"])
def test_long_output_keeps_both_ends_and_the_rest_is_one_call_away(session, line):
    result = session.run(f"print('HEAD')\nfor n in range(20_000): print({line})\nprint('TAIL')")
    assert within_budget(result.text) and result.text.startswith("HEAD") and result.text.endswith("TAIL")
    assert re.search(rf"[\d,]+ characters left out.*output\({result.turn}\)", result.text)
    expected = f"'HEAD\\n' + ''.join({line} + '\\n' for n in range(20_000)) + 'TAIL\\n'"
    assert value(session, f"output({result.turn}) == {expected}")


def test_all_sections_share_one_budget(session):
    code = "print('p' * 50_000)\nfor n in range(300): write(f'{n}' + 'f' * 100, '')\n"
    code += "raise ValueError('e' * 50_000 + 'END')"
    result = session.run(code)
    assert within_budget(result.text) and len(result.changed) == 300
    assert all(part in result.text for part in ("ppp", "line 3", "eEND", "Already changed"))


def test_a_long_value_is_whole_for_the_caller(session):
    result = session.run("list(range(100_000))")
    assert result.value == list(range(100_000)) and within_budget(result.text)
    assert value(session, f"output({result.turn}).strip() == repr(list(range(100_000)))")
    result = session.run("'x' * 50_000_000")
    assert result.ok and within_budget(result.text) and "8 MiB" in result.text


def test_limits_are_named(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LIMITS_OUTPUT_MB", "1")
    with Session(root) as session:
        result = session.run("for _ in range(30): print('x' * 100_000)\nprint('TAIL')")
        assert result.text.endswith("TAIL") or "TAIL\n" in result.text
        assert "limits.output_mb" in result.text
        assert value(session, f"output({result.turn}).count('x')") <= 1 << 20
        result = session.run("#" * 2_000_000)
        assert result.status == "error" and "limits.program_mb" in result.text
        assert "no turn 999" in session.run("output(999)").error


def test_the_tool_definition(session):
    anthropic, openai = tool_schema("anthropic"), tool_schema("openai")["function"]
    assert anthropic["name"] == openai["name"] == "code_mode" and anthropic["input_schema"] == openai["parameters"]
    guide = anthropic["description"]
    assert len(guide) <= 4096 and "$" not in guide
    named = sorted(set(re.findall(r"\b(?:fs|git|sh|tools|programs)\.\w+", guide)))
    assert len(named) > 15 and value(session, f"all(map(callable, [{', '.join(named)}]))")
    with pytest.raises(ValueError, match="openai"):
        tool_schema("other")


def test_the_guide_and_help_name_only_keywords_that_exist(session):
    text = tool_schema("anthropic")["description"] + session.run("help()").text
    calls = re.findall(r"(?<![\w.])(\w[\w.]*)\(([^()]*=[^()]*)\)", text)
    used = [(name, keyword) for name, given in calls for keyword in re.findall(r"(\w+)=", given)]
    code = f"import inspect\n[(n, k) for n, k in {used} if k not in inspect.signature(eval(n)).parameters]"
    assert len(used) > 20 and value(session, code) == []


def test_the_guides_example_runs(session, root):
    (root / "a.py").write_text("old_name = 1")
    value(session, tool_schema("anthropic")["description"].partition("Example:\n")[2])
    assert (root / "a.py").read_text() == "new_name = 1"


def test_the_many_new_files_of_a_directory_are_one_entry(session):
    result = session.run("write('a.py', '')\nfor n in range(30): write(f'.nyc_output/{n:036}.json', '{}')")
    assert "Changed: .nyc_output/ (30 new files), a.py" in result.text and len(result.changed) == 31
    assert f".nyc_output/{29:036}.json" in value(session, f"output({result.turn})")
