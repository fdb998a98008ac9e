"""Text from outside, made safe to show."""


def printable(text: str) -> str:
    """The text with its control and invisible characters spelled out as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
