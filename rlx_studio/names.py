"""Names come from files that anyone may have written."""


def plain(name: str) -> str:
    """A name from a model, with nothing left that a terminal or an XML parser would act on."""
    if name.isprintable():
        return name
    return "".join(char if char.isprintable() else "\ufffd" for char in name)
