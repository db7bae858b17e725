"""Tables as a LaTeX document. It is all ASCII, so that any engine compiles it."""

import unicodedata
from collections.abc import Iterator, Sequence

from shiftproof.api.reports.tables.shapes import Table
from shiftproof.api.reports.tables.sheets import EMPTY, LEGEND, Sheet, sheet

_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
% The tables need only these:
\usepackage{array,booktabs,longtable}
\setlength{\parindent}{0pt}
\begin{document}
\small"""
_WORDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "`": "textasciigrave",
    "–": "textendash",
    "—": "textemdash",
    "…": "dots",
    "°": "textdegree",
    "ß": "ss",
    "ø": "o",
    "æ": "ae",
    "ł": "l",
}
_MATHS = {"±": "pm", "×": "times", "∞": "infty", "ℓ": "ell", "ε": "varepsilon", "σ": "sigma"}
_MATHS |= {"α": "alpha", "β": "beta", "λ": "lambda"}
_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a line break these would be read as its argument, and a quote is active under babel.
    **{character: f"{{{character}}}" for character in "[]*"},
    '"': "{''}",
    "†": r"\textsuperscript{\dag}",
    "−": "$-$",
    **{character: f"\\{word}{{}}" for character, word in _WORDS.items()},
    **{character: f"$\\{word}$" for character, word in _MATHS.items()},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_NAME = r">{\raggedright\arraybackslash}p{0.14\linewidth}"


def latex(tables: Sequence[Table]) -> str:
    body = [line for table in tables for line in _lines(sheet(table))]
    closing = _escaped(LEGEND if tables else EMPTY)
    return "\n".join([_PREAMBLE, *body, "", closing, r"\end{document}", ""])


def _escaped(text: str) -> str:
    spelled = "".join(map(_character, unicodedata.normalize("NFC", text)))
    return spelled.replace("--", "-{}-").replace("--", "-{}-").replace(",,", ",{},")


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character.isspace() or unicodedata.category(character) == "Cc":
        return " "
    if character.isascii():
        return character
    letter, *marks = unicodedata.normalize("NFD", character)
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[U+{ord(character):04X}]}}"  # pdflatex's fonts lack it


def _lines(table: Sheet) -> Iterator[str]:
    def row(cells: list[str]) -> str:
        # A figure's hyphen is a minus, as is that of a domain such as -90%.
        signed = [*cells[:2], *("−" + each[1:] if each[:1] == "-" else each for each in cells[2:])]
        return " & ".join(map(_escaped, signed)) + r" \\"

    yield ""
    yield rf"\begin{{longtable}}{{{_NAME}{_NAME}{'r' * (len(table.header) - 2)}}}"
    yield rf"\caption{{{_escaped(table.title)}}} \\"
    yield from (r"\toprule", row(table.header), r"\endfirsthead")
    yield from (r"\toprule", row(table.header), r"\endhead")
    for group in table.groups:
        yield r"\midrule"
        yield from map(row, group)
    yield from (r"\bottomrule", r"\end{longtable}", r"{\footnotesize\raggedright")
    yield from (rf"{_escaped(note)}\par" for note in table.notes)
    yield "}"
