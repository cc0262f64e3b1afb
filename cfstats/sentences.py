"""Small changes to text."""

from __future__ import annotations


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def uncapital(text: str) -> str:
    return text[:1].lower() + text[1:]


def p_equals(text: str) -> str:
    """A formatted p-value, as a sentence has it.

    Examples
    --------
    >>> p_equals("0.31"), p_equals("<0.001")
    ('P = 0.31', 'P < 0.001')
    """
    return f"P {text[0]} {text[1:]}" if text.startswith(("<", ">")) else f"P = {text}"
