"""The pages, as pieces of HTML that the browser asks for again and again."""

import time

from fastapi import APIRouter

from floodline.console.api import Offset
from floodline.console.packets import first_packets
from floodline.console.state import Desk, NotFoundError
from floodline.errors import InputError
from floodline.store.store import Observed
from floodline.traffic.addresses import Network, parse_network
from floodline.views.console import Situation, render

_PAGE_SIZE = 25
_MOST_OPEN = 10
_MOST_OBSERVATIONS = 3  # on the pages that are about floods
_MOST_RULES = 200  # that are shown. They are all counted


def page_routes(desk: Desk) -> APIRouter:
    routes = APIRouter(prefix="/api/pages")

    def page(name: str, **names: object) -> dict[str, str]:
        with desk.books() as books:
            situation = Situation(
                now=time.time(),
                status=desk.status,
                is_silent=desk.is_sensor_silent,
                notice=desk.notice,
                open=books.store.search(only_open=True, limit=_MOST_OPEN),
                enforcer=books.ledger.enforcer_status(),
                rules=books.ledger.entries(live_only=True),
                command_for=desk.command_for,
            )
        return render(name, situation, most_rules=_MOST_RULES, **names)

    @routes.get("/live")
    def live() -> object:
        with desk.books() as books:
            observed = books.store.observed(only_open=True, limit=_MOST_OBSERVATIONS)
        return page("live", traffic=list(desk.traffic.copy()), observed=observed)

    @routes.get("/incidents")
    def incidents(target: str = "", offset: Offset = 0) -> object:
        network, fault = _searched_for(target)
        with desk.books() as books:
            history = books.store.search(target=network, limit=0 if fault else _PAGE_SIZE, offset=offset)
            observed = Observed() if fault else books.store.observed(target=network, limit=_MOST_OBSERVATIONS)
            marks = {
                incident.incident.id: books.marks.of_incident(incident.incident.id)
                for incident in history.incidents
            }
        return page(
            "incidents",
            history=history,
            observed=observed,
            marks=marks,
            target=target,
            fault=fault,
            offset=offset,
            size=_PAGE_SIZE,
        )

    @routes.get("/observations")
    def observations(target: str = "", offset: Offset = 0) -> object:
        network, fault = _searched_for(target)
        with desk.books() as books:
            found = (
                Observed() if fault else books.store.observed(target=network, limit=_PAGE_SIZE, offset=offset)
            )
        return page(
            "observations", observed=found, target=target, fault=fault, offset=offset, size=_PAGE_SIZE
        )

    @routes.get("/incidents/{incident_id}")
    def incident(incident_id: str, packets: bool = False) -> object:
        try:
            with desk.books() as books:
                kept, mark = books.incident(incident_id), books.marks.of_incident(incident_id)
                rules = books.ledger.entries(incident_id, limit=_MOST_RULES)
                pcap = books.store.sample(incident_id) if packets else None
        except NotFoundError:
            return page("gone")
        return page("incident", kept=kept, mark=mark, rules=rules, packets=pcap and first_packets(pcap))

    @routes.get("/rules")
    def rules() -> object:
        with desk.books() as books:
            latest = books.ledger.entries(limit=_PAGE_SIZE)
        return page("rules", latest=latest)

    @routes.get("/marks")
    def marks() -> object:
        with desk.books() as books:
            latest = books.marks.all(_PAGE_SIZE)
        return page("marks", marks=latest)

    @routes.get("/health")
    def health() -> object:
        return page("health")

    return routes


def _searched_for(target: str) -> tuple[Network | None, str | None]:
    """Or why it is no address."""
    try:
        return parse_network(target) if target.strip() else None, None
    except InputError as error:
        return None, str(error)
