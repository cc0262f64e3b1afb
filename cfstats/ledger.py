"""Notes that say what was done, as opposed to what was found."""


class Step(str):
    """A choice that was made while fitting, as a sentence that the methods paragraph repeats."""
