"""Wording shared by messages."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str], shown: int = 3) -> str:
    """A list cut to a readable length: "a, b, c and 4 more"."""
    listed = ", ".join(names[:shown])
    return f"{listed} and {len(names) - shown:,} more" if len(names) > shown else listed
