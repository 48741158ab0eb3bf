"""Converts any text to ASCII LaTeX that prints it literally."""

import re
import unicodedata
from functools import cache

from bcbench.report.wording import make_printable

_MAX_UNBROKEN_WORD_LENGTH = 20
# A class name after its module, or up to 16 characters and their separator.
_UNBREAKABLE_PIECE = r"(?<=\.)[A-Z][A-Za-z]{,29}\b|[^+/_.]{1,16}[+/_.]?|."
_LIGATURE_CHARACTERS = "-,'"

_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "ø": "o", "Ø": "O", "œ": "oe", "Œ": "OE", "ł": "l", "Ł": "L"}
_SIGNS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_MARKS = {"†": "dag", "‡": "ddag", "…": "dots", "§": "S"}
_MATH = {"±": "pm", "≤": "leq", "≥": "geq", "≈": "approx", "·": "cdot"}
_REPLACEMENTS = {
    **{symbol: "\\" + symbol for symbol in "_%&#${}"},
    # At the start of a row, these would be an argument of the preceding line break.
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},
    **{symbol: rf"\text{name}{{}}" for symbol, name in _SIGNS.items()},
    **{symbol: rf"\{name}{{}}" for symbol, name in (_LETTERS | _MARKS).items()},
    **{symbol: rf"$\{name}$" for symbol, name in _MATH.items()},
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "°": r"$^\circ$",
    "“": "``",
    "”": "''",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "{'}",
    "\N{LATIN SMALL LETTER DOTLESS I}": r"\i{}",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "{--}",
    "\N{EM DASH}": "{---}",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0328",
        "`'^~=u.\"rHvdck",
        strict=True,
    )
)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_REPLACEMENTS |= {
    unicodedata.lookup(
        f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.upper().replace('MBDA', 'MDA')}"
    ): f"$\\{name}$"
    for name in _GREEK.split()
}


def escape_text(text: str) -> str:
    """Return LaTeX with no active command, and no ligature such as that of two hyphens."""
    text = unicodedata.normalize("NFC", make_printable(text))
    parts = []
    for index, character in enumerate(text):
        parts.append(_escape_character(character))
        if character in _LIGATURE_CHARACTERS and text[index + 1 : index + 2] == character:
            parts.append("{}")
    return "".join(parts)


def escape_prose(text: str) -> str:
    """Escape `text`, and allow line breaks inside long names."""
    return " ".join(map(_escape_word, unicodedata.normalize("NFC", text).split()))


def _escape_word(word: str) -> str:
    pieces = re.findall(_UNBREAKABLE_PIECE, word) if len(word) > _MAX_UNBROKEN_WORD_LENGTH else [word]
    return r"\hspace{0pt}".join(map(escape_text, pieces))


@cache
def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS or character.isascii():
        return _REPLACEMENTS.get(character, character)
    decomposed = unicodedata.normalize("NFKD", character)
    base = decomposed[0]
    marks = decomposed[1:]
    if marks and base.isascii() and base.isalpha() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{_ACCENTS[mark]}{{{base}}}"
        return base
    if decomposed != character:
        return "".join(map(_escape_character, decomposed))
    # pdflatex has no font for other scripts, and fails on them.
    return f"{{[}}U+{ord(character):04X}{{]}}"
