"""Templates and learned rates as JSON, so that a restarted sensor need not wait for them."""

import json
from ipaddress import ip_address
from typing import Any

import numpy as np

from floodline.traffic.addresses import halves
from floodline.traffic.exports.elements import ROLE_OF, Role
from floodline.traffic.exports.rates import KIND_SHIFT, LATEST
from floodline.traffic.exports.state import (
    LIVE,
    MAX_RATE,
    MAX_VARIABLE_FIELDS,
    RATES,
    TEMPLATE,
    TEMPLATES,
    State,
)
from floodline.traffic.exports.tables import place_saved
from floodline.traffic.exports.templates import VARIABLE
from floodline.traffic.exports.troubles import exporter_of
from floodline.traffic.record import Row, Rows

VERSION = 1


def signed_halves(address: str) -> list[int]:
    return list(np.array(halves(ip_address(address)), np.uint64).view(np.int64).tolist())


def to_json(state: State) -> bytes:
    templates = []
    for slot in np.flatnonzero(state.template_keys["state"] == LIVE):
        template = state.templates[slot]
        generation = state.streams["generation"][template["stream"], template["is_options"]]
        if template["shortest"] and template["generation"] == generation:
            templates.append(_key_document(state.template_keys[slot]) | _template_document(template))
    rates = [
        _key_document(key) | {"rate": int(key["value"])} for key in state.rates[state.rates["state"] == LIVE]
    ]
    return json.dumps({"version": VERSION, "templates": templates, "rates": rates}).encode()


def _key_document(key: Row) -> dict[str, Any]:
    return {"exporter": exporter_of(key), "scope": int(key["scope"]), "number": int(key["number"])}


def _template_document(template: Row) -> dict[str, Any]:
    fields = zip(
        Role, *(template[name].tolist() for name in ("element", "run", "offset", "size")), strict=True
    )
    return {
        "options": bool(template["is_options"]),
        "runs": template["runs"][: template["variables"] + 1].tolist(),
        "fields": {role.name.lower(): field for role, *field in fields if field[0]},
    }


def from_json(state: State, saved: bytes) -> None:
    """Raises ValueError, and changes nothing, if it is damaged or of another version."""
    try:
        document = json.loads(saved)
        if document["version"] != VERSION:
            raise ValueError(f"version {document['version']} is unknown")
        templates = [(_key(each), _template(each)) for each in document["templates"]]
        rates = [(_key(each), int(each["rate"])) for each in document["rates"]]
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"damaged: {error!r}") from error
    if not all(0 < rate <= MAX_RATE and 0 <= key[2] >> KIND_SHIFT <= LATEST for key, rate in rates):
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
            is_ipv4 = role in (Role.SOURCE_IPV4, Role.DESTINATION_IPV4)
            is_half = Role.SOURCE_HIGH <= role <= Role.DESTINATION_LOW
            least, most = (
                (4, 4) if is_ipv4 else (8, 8) if is_half else (1, VARIABLE if role == Role.FRAME else 8)
            )
            fits = least <= size <= most and offset + size <= runs[run]
        if not fits or not ROLE_OF[element]:
            raise ValueError(f"a template's field {name} is impossible")
        template["element"][role], template["run"][role] = element, run
        template["offset"][role], template["size"][role] = offset, size
    roles = [role for role in Role if template["element"][role] and role != Role.FRAME]
    template["roles"][: len(roles)], template["numbers"] = roles, len(roles)
    return template


def _place(state: State, keys: Rows, table: int, key: list[int]) -> int:
    run = state.run[0]
    run["high"], run["low"], scope, number = key
    run["scope"] = scope & ((1 << KIND_SHIFT) - 1)
    return place_saved(state, keys, table, scope, number)
