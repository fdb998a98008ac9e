"""Plotly figures as plain data, ready for `Plotly.newPlot`.

Plotly reads its labels as a kind of HTML, so only numbers, times and addresses go into a figure.
Backgrounds are clear and the greys are mid-tones, so one figure suits light and dark pages.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from floodline.detection.results import Incident
from floodline.rules.words import network_in_words
from floodline.views import wording

Figure: TypeAlias = dict[str, Any]

_ATTACK, _OTHER, _GREY = "222, 70, 58", "56, 132, 214", "124, 132, 144"


def traffic_chart(incident: Incident) -> Figure:
    """Packets a second to the target, the attack stacked on the rest, with the incident marked."""
    timeline = incident.timeline
    step = timedelta(seconds=timeline.step_seconds)
    areas = [
        {
            "name": name,
            "x0": _time(timeline.start),
            "dx": step / timedelta(milliseconds=1),
            "y": [round(pps, 1) for pps in rates + rates[-1:]],  # the repeat gives the last step its width
            "mode": "lines",
            "stackgroup": "traffic",
            "line": {"shape": "hv", "width": 0},
            "fillcolor": _colour(colour, 0.8),
            "hovertemplate": "%{y:,.0f} pps",
        }
        for name, rates, colour in (
            ("Other traffic", timeline.other_pps, _OTHER),
            ("Attack", timeline.attack_pps, _ATTACK),
        )
    ]
    first = min(timeline.start, incident.start)
    last = max(timeline.start + len(timeline.attack_pps) * step, incident.end)
    mark = {
        "type": "rect",
        "name": "Incident",
        "showlegend": True,
        "layer": "above",
        "x0": _time(incident.start),
        "x1": _time(incident.end),
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "fillcolor": _colour(_GREY, 0.12),
        "line": {
            "width": 1,
            "dash": "dot",
            "color": _colour(_GREY),
        },  # shows even if the span is no pixel wide
    }
    figure = _figure(areas, {"range": [_time(first), _time(last)]}, {"rangemode": "tozero"})
    figure["layout"] |= {"shapes": [mark], "hovermode": "x unified"}
    return figure


def overview_chart(incidents: Sequence[Incident]) -> Figure:
    """A dot for each incident, in the order given, at its start and its peak rate."""
    dots = {
        "x": [_time(incident.start) for incident in incidents],
        "y": [incident.peak_pps for incident in incidents],
        "text": [
            f"{network_in_words(incident.target)} for {wording.duration(incident.end - incident.start)}"
            for incident in incidents
        ],
        "mode": "markers",
        "marker": {"size": 9, "color": _colour(_ATTACK, 0.65)},
        "hovertemplate": "%{text}<br>%{y:,.0f} pps<extra></extra>",
    }
    return _figure([dots], {}, {"type": "log", "nticks": 6})


def _figure(traces: list[dict[str, Any]], time_axis: dict[str, Any], rate_axis: dict[str, Any]) -> Figure:
    axis = {"gridcolor": _colour(_GREY, 0.18), "zeroline": False, "automargin": True}
    return {
        "data": traces,
        "layout": {
            "xaxis": {
                **axis,
                "type": "date",
                "showgrid": False,
                "ticks": "outside",
                "tickangle": 0,
                **time_axis,
            },
            "yaxis": {**axis, "tickformat": "~s", "fixedrange": True, "ticklabelstandoff": 4, **rate_axis},
            "margin": {"l": 0, "r": 12, "t": 8, "b": 0},
            "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "reversed"},
            "font": {"family": "system-ui, sans-serif", "color": _colour(_GREY)},
            "hoverlabel": {"bgcolor": "#20252d", "font": {"color": "#fff"}},
            "paper_bgcolor": "rgba(0, 0, 0, 0)",
            "plot_bgcolor": "rgba(0, 0, 0, 0)",
        },
        "config": {"responsive": True, "displayModeBar": False},
    }


def _colour(rgb: str, opacity: float = 1) -> str:
    return f"rgba({rgb}, {opacity})"


def _time(time: datetime) -> str:
    # Plotly shows a time without a zone as it is written, so it stays UTC in every browser.
    return time.replace(tzinfo=None).isoformat(timespec="milliseconds")
