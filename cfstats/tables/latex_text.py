"""Any text as ASCII that pdflatex sets with no package."""

from __future__ import annotations

import re
import unicodedata

_TEXT = {
    **{c: "\\" + c for c in "&%$#_{}"},
    **{c: "{" + c + "}" for c in "[]*"},  # or they would be arguments of a row's \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"{}`",
    "\n": " ",
    "\N{NO-BREAK SPACE}": "~",
    "\N{HYPHEN}": "-",
    "\N{EN DASH}": "{--}",
    "\N{EM DASH}": "{---}",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "{'}",
    "\N{FRACTION SLASH}": "/",
    "\N{GREEK SMALL LETTER OMICRON}": "$o$",
    "\N{LATIN SMALL LETTER DOTLESS I}": r"\i{}",
    "“": "{``}",
    "”": "{''}",
    "°": r"$^\circ$",
    "\ufffd": "?",
}
_COMMANDS = (
    "ß ss æ ae Æ AE œ oe Œ OE ø o Ø O ł l Ł L £ pounds € texteuro § S † dag ‡ ddag "
    "‰ textperthousand © copyright ® textregistered ¿ textquestiondown ¡ textexclamdown"
)
_SIGNS = (
    "≥ geq ≤ leq ≠ neq ≈ approx ± pm ÷ div · cdot • bullet ∞ infty √ surd → rightarrow "
    "← leftarrow ↑ uparrow ↓ downarrow ↔ leftrightarrow ∈ in ∆ Delta ⩾ geq ⩽ leq "
    "\N{MULTIPLICATION SIGN} times \N{TILDE OPERATOR} sim "
    "\N{GREEK SMALL LETTER FINAL SIGMA} varsigma"
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0326\u0328",
        "`'^~=u.\"rHvdccc",  # the cedilla stands in for two marks that TeX's default font lacks
        strict=True,
    )
)
_GREEK_AS_LATIN = {"Alpha": "A", "Beta": "B", "Epsilon": "E", "Zeta": "Z", "Eta": "H", "Iota": "I"}
_GREEK_AS_LATIN |= {"Kappa": "K", "Mu": "M", "Nu": "N", "Omicron": "O", "Rho": "P", "Tau": "T"}
_GREEK_AS_LATIN |= {"Chi": "X"}

_TEXT |= {c: f"\\{name}{{}}" for c, name in re.findall(r"(\S) (\w+)", _COMMANDS)}
_TEXT |= {c: f"$\\{name}$" for c, name in re.findall(r"(\S) (\w+)", _SIGNS)}
_TEXT |= {"\N{MINUS SIGN}": "$-$", "\N{PRIME}": "$'$"}


def escape(text: str) -> str:
    """The text in LaTeX. A character that pdflatex has no glyph for shows its code: [U+65E5]."""
    text = re.sub(r"(?<![^\s(\[])-(?=[\d∞])", "\N{MINUS SIGN}", unicodedata.normalize("NFC", text))
    return "{-}".join("".join(map(_glyph, part)) for part in re.split(r"-(?=-)", text))


def _glyph(character: str) -> str:
    if character in _TEXT or character.isascii():
        return _TEXT.get(character, character)
    title = unicodedata.name(character, "")
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", title):
        name = greek[2].lower().replace("lamda", "lambda")
        if "\u0391" <= character <= "\u03c9":
            name = name.title() if greek[1] == "CAPITAL" else name
            return _GREEK_AS_LATIN.get(name, f"$\\{name}$")
    parts = unicodedata.normalize("NFKD", character)
    if parts == character:
        return f"{{[}}U+{ord(character):04X}{{]}}"
    base, marks = parts[0], parts[1:]
    if marks and all(mark in _ACCENTS for mark in marks):
        accented = _glyph(base)
        for mark in marks:
            accented = f"\\{_ACCENTS[mark]}{{{accented}}}"
        return accented
    plain = "".join(map(_glyph, parts))
    kind = unicodedata.decomposition(character).partition(" ")[0]
    command = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(kind)
    return f"{command}{{{plain}}}" if command else plain
