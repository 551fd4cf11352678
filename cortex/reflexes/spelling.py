"""One form for texts that look the same, so that a pasted pattern matches a typed command."""


def plain(text: str) -> str:
    if text.isascii():
        return text
    from unicodedata import normalize

    return normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
