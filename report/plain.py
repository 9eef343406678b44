"""Names from a model, made safe for a terminal."""


def plain(text: str) -> str:
    """Returns `text` with its control characters spelled as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
