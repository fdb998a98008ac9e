"""Templates and learned rates as JSON, so that a restarted sensor need not wait for them."""

import json
from ipaddress import ip_address
from typing import Any

import numpy as np

from floodline.traffic.addresses import halves
from floodline.traffic.exports.elements import INNER, ROLE_OF, Role
from floodline.traffic.exports.rates import KIND_SHIFT, LATEST
from floodline.traffic.exports.state import (
    LIVE,
    MAX_SESSIONS,
    MAX_VARIABLE_FIELDS,
    RATES,
    SESSION_SHIFT,
    TEMPLATE,
    TEMPLATES,
    DecoderState,
)
from floodline.traffic.exports.tables import place_saved
from floodline.traffic.exports.templates import VARIABLE
from floodline.traffic.exports.troubles import RECENT, exporter_of
from floodline.traffic.record import MAX_SAMPLING, Row, Rows

_VERSION = 1
# The least and most bytes of the fields that are not plain numbers
_SIZES: dict[int, tuple[int, int]] = dict.fromkeys(range(Role.SOURCE_HIGH, Role.DESTINATION_LOW + 1), (8, 8))
_SIZES |= {Role.SOURCE_IPV4: (4, 4), Role.DESTINATION_IPV4: (4, 4), Role.FRAME: (1, VARIABLE)}


def signed_halves(address: str) -> list[int]:
    return list(np.array(halves(ip_address(address)), np.uint64).view(np.int64).tolist())


def to_json(state: DecoderState) -> bytes:
    """Sessions do not outlast a restart, so a template is left out if two in use differ on it."""
    templates: dict[tuple[object, ...], dict[str, Any] | None] = {}
    last_used: dict[tuple[object, ...], int] = {}
    for slot in _oldest_first(state.template_keys):
        key, template = state.template_keys[slot], state.templates[slot]
        stream = state.streams[template["stream"]]
        is_current = template["generation"] == stream["generation"][template["is_options"]]
        if template["shortest"] and is_current and not stream["is_superseded"]:
            name = tuple(_key_document(key).values())
            document = _key_document(key) | _template_document(template)
            is_disputed = templates.get(name, document) != document and key["used"] < last_used[name] + RECENT
            templates[name], last_used[name] = None if is_disputed else document, int(key["used"])
    rates = {
        tuple(_key_document(key).values()): _key_document(key) | {"rate": int(key["value"])}
        for key in state.rates[_oldest_first(state.rates)]
    }
    kept = [template for template in templates.values() if template]
    return json.dumps({"version": _VERSION, "templates": kept, "rates": list(rates.values())}).encode()


def _oldest_first(keys: Rows) -> list[int]:
    slots = np.flatnonzero(keys["state"] == LIVE)
    return list(slots[keys["used"][slots].argsort()].tolist())


def _key_document(key: Row) -> dict[str, Any]:
    scope = int(key["scope"]) & ~((MAX_SESSIONS - 1) << SESSION_SHIFT)
    return {"exporter": exporter_of(key), "scope": scope, "number": int(key["number"])}


def _template_document(template: Row) -> dict[str, Any]:
    columns = (template[name].tolist() for name in ("element", "run", "offset", "size"))
    fields = zip(Role, *columns, strict=True)
    return {
        "options": bool(template["is_options"]),
        "runs": template["runs"][: template["variables"] + 1].tolist(),
        "fields": {role.name.lower(): field for role, *field in fields if field[0]},
    }


def from_json(state: DecoderState, saved: bytes) -> None:
    """Raises ValueError, and changes nothing, if it is damaged or of another version."""
    try:
        document = json.loads(saved)
        if document["version"] != _VERSION:
            raise ValueError(f"version {document['version']} is unknown")
        templates = [(_key(saved), _template(saved)) for saved in document["templates"]]
        rates = [(_key(saved), int(saved["rate"])) for saved in document["rates"]]
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"damaged: {error!r}") from error
    if not all(0 < rate <= MAX_SAMPLING and 0 <= key[2] >> KIND_SHIFT <= LATEST for key, rate in rates):
        raise ValueError("a sampling rate is impossible")
    for key, template in templates:
        if (slot := _place(state, state.template_keys, TEMPLATES, key)) >= 0:
            template["stream"] = stream = state.run["stream"][0]
            template["generation"] = state.streams["generation"][stream, template["is_options"]]
            state.templates[slot] = template
    for key, rate in rates:
        if (slot := _place(state, state.rates, RATES, key)) >= 0:
            state.rates["value"][slot] = rate
            state.exporters["rate_kinds"][state.run["exporter"]] |= 1 << (key[2] >> KIND_SHIFT)


def _key(document: dict[str, Any]) -> list[int]:
    numbers = [*signed_halves(document["exporter"]), document["scope"], document["number"]]
    return list(np.array(numbers, np.int64).tolist())


def _template(document: dict[str, Any]) -> Row:
    """Checked, since the kernels trust a template."""
    template, runs = np.zeros(1, TEMPLATE)[0], [int(length) for length in document["runs"]]
    shortest = sum(runs) + len(runs) - 1
    if len(runs) > MAX_VARIABLE_FIELDS + 1 or shortest < 1:
        raise ValueError("a template has an impossible length")
    template["runs"][: len(runs)] = runs
    template["variables"], template["shortest"] = len(runs) - 1, shortest
    template["is_options"] = bool(document["options"])
    for name, (element, run, offset, size) in document["fields"].items():
        role = Role[name.upper()]
        if role == Role.FRAME and size == VARIABLE:
            fits = run < len(runs) - 1 and offset == runs[run]
        else:
            outer = role - INNER if Role.INNER_SOURCE_IPV4 <= role <= Role.INNER_FLAGS else role
            least, most = _SIZES.get(outer, (1, 8))
            fits = least <= size <= most and offset + size <= runs[run]
        if not fits or element < 0 or not ROLE_OF[element]:
            raise ValueError(f"a template's field {name} is impossible")
        template["element"][role], template["run"][role] = element, run
        template["offset"][role], template["size"][role] = offset, size
    roles = [role for role in Role if template["element"][role] and role != Role.FRAME]
    template["roles"][: len(roles)], template["numbers"] = roles, len(roles)
    return template


def _place(state: DecoderState, keys: Rows, table: int, key: list[int]) -> int:
    run = state.run[0]
    run["high"], run["low"], scope, number = key
    run["sender_high"], run["sender_low"] = key[:2]
    run["scope"] = scope & ((1 << KIND_SHIFT) - 1)
    return place_saved(state, keys, table, scope, number)
