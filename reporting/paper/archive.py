"""Put a paper's files into one zip file."""

from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from shiftproof.reporting.figures.experiment_results import ExperimentResults
from shiftproof.reporting.figures.registry import FIGURES
from shiftproof.reporting.paper.citations import bibliography
from shiftproof.reporting.paper.methods import methods
from shiftproof.reporting.paper.tables import tables
from shiftproof.reporting.summary.leaderboards import leaderboards
from shiftproof.reporting.tables.latex import escaped
from shiftproof.store.db.errors import ConflictError

# So that no file replaces one of the paper's own.
_PREFIX = "shiftproof-"
_MOST_TABLES = 400
_FIGURE = r"""\begin{figure}[tbp]
\centering\includegraphics[width=\columnwidth]{%s.pdf}
\caption{%s}\label{fig:%s}
\end{figure}
"""
_PREVIEW = r"""\documentclass[twocolumn]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
%% The other files need only these:
\usepackage{booktabs,graphicx}
\extrafloats{200}
\begin{document}
%s
\clearpage
%s
\end{document}
"""

File = tuple[str, bytes]


def write_paper(experiment: ExperimentResults) -> bytes:
    boards = leaderboards(experiment)
    if not (boards or experiment.runs):
        raise ConflictError("No model of this experiment has been measured yet. Wait for one.")
    paragraph = methods(experiment, boards)
    files = dict([(f"{_PREFIX}methods.tex", paragraph.encode()), *_tables(experiment)])
    files |= _figures(experiment)
    inputs = "\n".join(rf"\input{{{name}}}" for name in files if name.endswith(".tex"))
    references = bibliography(paragraph)
    listed = rf"\bibliographystyle{{plain}}\bibliography{{{_PREFIX}references}}" * bool(references)
    files[f"{_PREFIX}references.bib"] = references.encode()
    files[f"{_PREFIX}preview.tex"] = (_PREVIEW % (inputs, listed)).encode()
    with ZipFile(packed := BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)
    return packed.getvalue()


def _tables(experiment: ExperimentResults) -> Iterator[File]:
    numbers: Counter[str] = Counter()
    for table in islice(tables(experiment), _MOST_TABLES):
        numbers[table.metric] += 1
        label = f"{table.metric}-{numbers[table.metric]}"
        yield f"{_PREFIX}table-{label}.tex", table.latex(label).encode()


def _figures(experiment: ExperimentResults) -> Iterator[File]:
    """Yield each panel as a PDF, and as a float with its caption."""
    # matplotlib takes a second to load, which most commands need not spend.
    from shiftproof.reporting.figures.drawing import render_for_column

    for kind in (each for each in FIGURES if each.has_data(experiment)):
        chart = kind.chart(experiment)
        caption = " ".join([f"{kind.title}.", kind.caption, *kind.notes(experiment, chart)])
        for number, content in enumerate(render_for_column(chart), 1):
            label = f"{kind.name.replace('_', '-')}-{number}"
            name = f"{_PREFIX}figure-{label}"
            yield f"{name}.pdf", content
            yield f"{name}.tex", (_FIGURE % (name, escaped(caption), label)).encode()
