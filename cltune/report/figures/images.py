"""Figures as PNG, SVG and PDF files, one and two columns wide, with their data and captions."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from cltune.errors import CltuneError, OptionError, suggest
from cltune.report.escaping import as_csv, for_terminal
from cltune.report.figures.canvas import Figure

_FORMATS = ("png", "svg", "pdf")
# 384 dots per inch.
PNG_SCALE = 4


def figure_formats(text: str) -> list[str]:
    """Those that `--format` names. The HTML is always written."""
    formats = [name for name in text.lower().replace(",", " ").split() if name != "html"]
    if name := min(set(formats) - set(_FORMATS), default=""):
        raise OptionError("--format", f"cannot be {name!r}. {suggest(name, _FORMATS)}")
    return formats


def write_images(figures: Sequence[Figure], folder: Path, formats: Sequence[str]) -> None:
    import kaleido
    from kaleido import errors

    jobs = []
    for figure, (columns, suffix) in product(figures, {1: "", 2: ".wide"}.items()):
        spec = figure.for_paper(columns)
        size = {side: spec["layout"][side] for side in ("width", "height")}
        for form in dict.fromkeys(formats):
            options = size | {"format": form, "scale": PNG_SCALE if form == "png" else 1}
            jobs.append({"fig": spec, "path": folder / f"{figure.name}{suffix}.{form}", "opts": options})
    folder.mkdir(exist_ok=True)
    for figure in figures:
        (folder / f"{figure.name}.csv").write_text(as_csv(figure.table()), encoding="utf-8", errors="replace")
    captions = "".join(f"{figure.name}: {for_terminal(figure.caption)}\n" for figure in figures)
    (folder / "captions.txt").write_text(captions, encoding="utf-8")
    try:
        # By default kaleido fetches MathJax, and waits for ever on a network that does not answer.
        kaleido.write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
    except (errors.ChromeNotFoundError, errors.BrowserFailedError, errors.BrowserClosedError) as error:
        raise CltuneError(
            f"The HTML report is in {folder.parent}, but figure files need a Chrome or Chromium that "
            "starts. Install one (`apt install chromium`, or `plotly_get_chrome`), or set BROWSER_PATH to "
            "yours."
        ) from error
    except (errors.JavascriptError, errors.KaleidoError, TimeoutError) as error:
        raise CltuneError(
            f"The HTML report is in {folder.parent}, but the browser could not draw its figures: {error!r}"
        ) from error
