"""Keeps every arm in sight where curves coincide, also in grey: the one beneath is drawn wider and paler."""

from typing import Any

import numpy as np

# As a share of the plot's width and height.
_TOUCHING = (0.008, 0.02)
_MOST_CURVES, _MOST_LAYERS = 20, 3
_WIDER_LINE, _LARGER_MARK = 3.0, 5.0
_OPACITY = np.array([1, 0.55, 0.38, 0.27])  # by the number of layers above
NOTE = "A curve or mark that another would hide is drawn larger and paler."


def uncovered(data: list[dict[str, Any]], logarithmic: tuple[bool, bool]) -> list[dict[str, Any]] | None:
    """The traces with the hidden ones enlarged. None if there are none such. Later traces lie on top."""
    curves = [at for at, trace in enumerate(data) if "legendgroup" in trace and trace["showlegend"]]
    if not 1 < len(curves) <= _MOST_CURVES:
        return None
    points = _in_the_plot([data[at] for at in curves], logarithmic)
    marks, lines = [np.zeros(len(own), int) for own in points], [0] * len(curves)
    for below in reversed(range(len(curves))):
        for above in range(below + 1, len(curves)):
            near = (np.abs(points[below][:, None] - points[above]) < _TOUCHING).all(axis=2)
            marks[below] = np.maximum(marks[below], (near * (marks[above] + 1)).max(axis=1, initial=0))
            hidden = near.any(axis=1)
            if (hidden[1:] & hidden[:-1]).sum() >= max(len(hidden) / 4, 1):
                lines[below] = max(lines[below], lines[above] + 1)
    changed = {
        at: _enlarged(data[at], min(line, _MOST_LAYERS), own.clip(max=_MOST_LAYERS))
        for at, line, own in zip(curves, lines, marks, strict=True)
        if ("lines" in data[at]["mode"] and line) or ("markers" in data[at]["mode"] and own.any())
    }
    return [changed.get(at, trace) for at, trace in enumerate(data)] if changed else None


def _in_the_plot(curves: list[dict[str, Any]], logarithmic: tuple[bool, bool]) -> list[np.ndarray]:
    """Each curve's points, with both axes running from 0 to 1."""
    points = [np.array([trace["x"], trace["y"]], dtype=float).T for trace in curves]
    points = [np.where(logarithmic, np.log(np.where(own > 0, own, np.nan)), own) for own in points]
    every = np.concatenate(points)
    every = every[np.isfinite(every).all(axis=1)]
    spans = np.ptp(every, axis=0) if len(every) else np.zeros(2)
    return [own / np.where(spans > 0, spans, 1) for own in points]


def _enlarged(trace: dict[str, Any], layer: int, marks: np.ndarray) -> dict[str, Any]:
    line, marker = trace["line"], trace["marker"]
    if marks.any() and "markers" in trace["mode"]:
        opacity = (_OPACITY[marks] / _OPACITY[layer]).clip(max=1)
        marker = {"line": {"width": 0}} | marker  # plotly gives marks of several sizes a white rim
        marker |= {"size": marker["size"] + _LARGER_MARK * marks, "opacity": opacity}
    return trace | {
        "line": line | {"width": line["width"] + _WIDER_LINE * layer},
        "marker": marker,
        "opacity": _OPACITY[layer],
    }
