import shutil
import subprocess

import pytest

from cltune.report.escaping import for_latex
from cltune.report.table_text import Table, as_latex, as_text


def test_the_terminal_shows_cells_as_they_are_written():
    table = Table("", ["arm", "score"], [["007", "1.50"], ["True", "1e3"]], ("arm",))
    assert as_text(table).split("\n") == ["arm   score", "----  -----", "007    1.50", "True    1e3"]


@pytest.mark.parametrize(
    ("tiers", "header"),
    [
        ([], r"arm & a & b & c \\"),
        ([["size", "1", "1", "2"]], r"size & 1 & 1 & 2 \\"),
        (
            [["data", "x", "x", "y"], ["size", "1", "2", "2"]],
            r"data & \multicolumn{2}{c}{x} & y \\" "\n" r"size & 1 & 2 & 2 \\",
        ),
    ],
)
def test_latex_has_a_row_for_each_tier_of_the_header(tiers, header):
    table = Table("", ["arm", "a", "b", "c"], [["007", "1.50", "", "nan"]], ("arm",), tiers=tiers)
    assert f"\\hline\n{header}\n\\hline\n007 & 1.50 &  & nan \\\\\n\\hline" in as_latex(table)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (Debian's texlive-latex-base)")
def test_every_character_compiles_with_no_package(tmp_path):
    body = "\n\n".join(f"x\\\\{for_latex(chr(code))}x" for code in [*range(0x500), *range(0x2000, 0x2300)])
    (tmp_path / "all.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{body}\\end{{document}}", "ascii"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout[-2000:]
    log = (tmp_path / "all.log").read_text()
    assert "Missing character" not in log and "tcrm" not in log  # a font that may exist only as a bitmap
