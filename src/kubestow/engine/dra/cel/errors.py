"""The ways in which a CEL selector fails."""


class SelectorError(Exception):
    """The expression could not be compiled or evaluated, which is neither a match nor a mismatch."""


class Unsupported(SelectorError):
    """The expression uses a CEL library that Kubernetes has and kubestow lacks."""

    def __init__(self, name: str) -> None:
        super().__init__(f"CEL compile error: kubestow does not support {name}")
        self.name = name
