"""Plotly figures as plain data, ready for `Plotly.newPlot`.

Backgrounds are clear and the colours are mid-tones, so one figure suits light and dark pages.
"""

import html
from typing import Any, TypeAlias

from floodline.views.text import printable

Figure: TypeAlias = dict[str, Any]

RED, ORANGE, BLUE, GREY = "222, 70, 58", "224, 150, 40", "56, 132, 214", "124, 132, 144"


def figure(traces: list[dict[str, Any]], x_axis: dict[str, Any], y_axis: dict[str, Any]) -> Figure:
    axis = {"gridcolor": colour(GREY, 0.18), "zeroline": False, "automargin": True}
    return {
        "data": traces,
        "layout": {
            "xaxis": {**axis, "tickangle": 0, **x_axis},
            "yaxis": {**axis, "ticklabelstandoff": 4, **y_axis},
            "margin": {"l": 0, "r": 12, "t": 8, "b": 0},
            "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "reversed"},
            "font": {"family": "system-ui, sans-serif", "color": colour(GREY)},
            "hoverlabel": {"bgcolor": "#20252d", "font": {"color": "#fff"}},
            "paper_bgcolor": "rgba(0, 0, 0, 0)",
            "plot_bgcolor": "rgba(0, 0, 0, 0)",
        },
        "config": {"responsive": True, "displayModeBar": False},
    }


def colour(rgb: str, opacity: float = 1) -> str:
    return f"rgba({rgb}, {opacity})"


def literal(text: str) -> str:
    """Text for a figure. Plotly reads its labels as a kind of HTML."""
    return html.escape(printable(text), quote=False)
