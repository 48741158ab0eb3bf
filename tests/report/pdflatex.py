"""Compiles LaTeX, and asserts that it has no error and no overfull box.

To check every table of some results directories: python -m tests.report.pdflatex DIR...
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import require_resource


def compile_cleanly(latex, directory, layout="10pt"):
    """Return the PDF file. A fragment is wrapped in an article that loads only booktabs and graphicx."""
    require_resource(shutil.which("pdflatex"), "needs pdflatex")
    if not latex.startswith("\\documentclass"):
        preamble = f"\\documentclass[{layout}]{{article}}\\usepackage{{booktabs,graphicx}}"
        latex = f"{preamble}\\begin{{document}}\n{latex}\\end{{document}}\n"
    (directory / "document.tex").write_text(latex)
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "document.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, encoding="latin-1", check=False)
    log = (directory / "document.log").read_text(encoding="latin-1")
    assert re.findall(r"^(?:!|Overfull|Missing character|.*Float too large).*", log, re.M) == []
    assert process.returncode == 0
    return directory / "document.pdf"


def compile_tables(results_path, directory, layout="10pt"):
    """Compile `all.tex` alone, and every other file as a paper would input it."""
    files = sorted((results_path / "tables").glob("*.tex"))
    compile_cleanly("\\clearpage\n".join(file.read_text() for file in files if file.stem != "all"), directory, layout)
    compile_cleanly((results_path / "tables/all.tex").read_text(), directory)
    return files


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            files = compile_tables(Path(name), Path(temporary_directory))
        print(f"{name}: {len(files)} files compile, with no overfull box")
