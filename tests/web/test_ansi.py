import pytest

from cortex.util.masking import MASK
from cortex.web.ansi import terminal


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("\x1b[1;31ma\nb\x1b[mc", '<span class="ansi-bold ansi-red">a\nb</span>c'),
        ("\x1b[92;44ma\x1b[39mb", '<span class="ansi-green ansi-on-blue">a</span><span class="ansi-on-blue">b</span>'),
        ("\x1b[38;5;208ma", '<span class="ansi-orange">a</span>'),
        ("\x1b[38;2;0;200;210ma", '<span class="ansi-cyan">a</span>'),
        (
            "\x1b[38:2::255:0:255ma\x1b[38:5:244mb",
            '<span class="ansi-magenta">a</span><span class="ansi-grey">b</span>',
        ),
        ("\x1b[7ma\x1b[27;8mb", '<span class="ansi-on-grey">a</span>b'),
        ("\x1b[2J\x1b[?25l\x1b[3;4Ha\x1b(B\x1b7\x1b[>4;2m\x1bP1$r\x1b\\b", "ab"),
        ("\x1b]0;title\x07\x1b]8;;https://x.test\x1b\\a\x1b]8;;\x1b\\", "a"),
        ("\x1b[32m1%\r\x1b[K99%\r\n5%\r", '<span class="ansi-green">99%\n5%</span>'),
        ("\x1b[31m<b>&[red]", '<span class="ansi-red">&lt;b&gt;&amp;[red]</span>'),
        ("\x1b[1ma\u202e\x07\x9b\x1b", '<span class="ansi-bold">a\\u202e\\x07\\x9b\\x1b</span>'),
        (f"\x1b[{'9' * 5000}ma\x1b[38;5mb", "ab"),
        ("ghp_a1B2\x1b[K" + "a1B2" * 8, MASK),
        ("ghp_a1B2#\b" + "a1B2" * 8, MASK),
        ("b\bc 5%\b\b", "c 5%"),
    ],
    ids=range(15),
)
def test_output_is_shown_as_a_terminal_would(text, html):
    assert terminal(text) == html
