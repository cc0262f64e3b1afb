"""Small changes to text."""

from __future__ import annotations


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def uncapital(text: str) -> str:
    return text[:1].lower() + text[1:]
