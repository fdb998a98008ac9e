"""The JSON API."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import AwareDatetime, BaseModel, ConfigDict, StrictBool

from floodline.console.packets import first_packets
from floodline.console.state import Desk
from floodline.detection.document import timestamp, whole_document
from floodline.feedback.marks import Mark
from floodline.traffic.addresses import parse_network
from floodline.views.incidents import history_document, kept_document, observed_document
from floodline.views.rules import entry_document, rules_document

Limit = Annotated[int, Query(ge=1, le=200)]
Offset = Annotated[int, Query(ge=0, le=1 << 40)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    note: str = ""


class Verdict(_Body):
    is_attack: StrictBool


class MissedAttack(_Body):
    target: str
    start: AwareDatetime
    end: AwareDatetime
    vector: str = "unknown"


def api_routes(desk: Desk) -> APIRouter:
    routes = APIRouter(prefix="/api")

    @routes.get("/status")
    def status() -> object:
        latest = desk.status
        return {
            "started": _stamp(latest.started),
            "silent": desk.is_sensor_silent,
            "model": latest.model,
            "open_incidents": len(latest.incidents),
            "open_observations": sum(latest.open_observations.values()),
            "suppressed": latest.suppressed,
            "traffic": [{"time": _stamp(time), "pps": pps} for time, pps in desk.traffic.copy()],
            "busiest": [{**asdict(host), "target": str(host.target)} for host in latest.busiest],
            "parts": {
                name: {"counts": health.counts, "troubles": list(health.troubles.values())}
                for name, health in latest.parts.items()
            },
        }

    @routes.get("/incidents")
    def incidents(open: bool = False, target: str = "", limit: Limit = 50, offset: Offset = 0) -> object:
        network = parse_network(target) if target else None
        with desk.books() as books:
            return history_document(
                books.store.search(only_open=open, target=network, limit=limit, offset=offset)
            )

    @routes.get("/observations")
    def observations(open: bool = False, target: str = "", limit: Limit = 50, offset: Offset = 0) -> object:
        network = parse_network(target) if target else None
        with desk.books() as books:
            return observed_document(
                books.store.observed(only_open=open, target=network, limit=limit, offset=offset)
            )

    @routes.get("/incidents/{incident_id}")
    def incident(incident_id: str) -> object:
        with desk.books() as books:
            kept, mark = books.incident(incident_id), books.marks.of_incident(incident_id)
        return {**kept_document(kept), **whole_document(kept.incident), "mark": mark and _mark_document(mark)}

    @routes.get("/incidents/{incident_id}/sample.pcap")
    def sample(incident_id: str) -> Response:
        with desk.books() as books:
            return Response(books.sample(incident_id), media_type="application/vnd.tcpdump.pcap")

    @routes.get("/incidents/{incident_id}/packets")
    def packets(incident_id: str) -> object:
        with desk.books() as books:
            pcap = books.sample(incident_id)
        return {"packets": first_packets(pcap)}

    @routes.post("/incidents/{incident_id}/mark")
    def mark_incident(incident_id: str, verdict: Verdict, request: Request) -> object:
        with desk.books(writing=True) as books:
            books.incident(incident_id)
            return _mark_document(
                books.marks.mark_incident(incident_id, verdict.is_attack, _who(request), verdict.note)
            )

    @routes.get("/marks")
    def marks(limit: Limit = 50) -> object:
        with desk.books() as books:
            return {"marks": list(map(_mark_document, books.marks.all(limit)))}

    @routes.post("/marks/missed")
    def mark_missed(missed: MissedAttack, request: Request) -> object:
        what = parse_network(missed.target), missed.start, missed.end, missed.vector
        with desk.books(writing=True) as books:
            return _mark_document(books.marks.mark_missed(*what, _who(request), missed.note))

    @routes.post("/marks/{mark_id}/forget")
    def forget_mark(mark_id: str) -> object:
        with desk.books(writing=True) as books:
            return _mark_document(books.marks.forget(mark_id))

    @routes.get("/rules")
    def rules(incident: str | None = None, live: bool = False, limit: Limit = 50) -> object:
        with desk.books() as books:
            return rules_document(books.ledger.enforcer_status(), books.ledger.entries(incident, live, limit))

    @routes.post("/rules/{number}/approve")
    def approve(number: int, request: Request) -> object:
        with desk.deciding("approve", number) as ledger:
            ledger.approve(number, _who(request))
            return entry_document(ledger.entry(number))

    @routes.post("/rules/{number}/withdraw")
    def withdraw(number: int, request: Request) -> object:
        with desk.deciding("withdraw", number) as ledger:
            ledger.withdraw(number, _who(request))
            return entry_document(ledger.entry(number))

    return routes


def _who(request: Request) -> str:
    """All share one token, so the address is all that tells operators apart."""
    return f"console at {request.scope['client'][0]}"


def _stamp(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, UTC))


def _mark_document(mark: Mark) -> dict[str, object]:
    times = {name: timestamp(getattr(mark, name)) for name in ("start", "end", "made")}
    return {**asdict(mark), **times, "target": str(mark.target)}
