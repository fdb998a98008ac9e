import pytest
from playwright.sync_api import expect, sync_playwright

from floodline.views.report import write_report
from floodline.views.text import printable
from tests.needs import program
from tests.views.examples import HOSTILE, crowd, detection, incident

PHONE = {"width": 360, "height": 740}


@pytest.fixture
def page():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield browser.new_page(viewport=PHONE, offline=True)


def test_a_large_hostile_report_works_on_a_phone_and_requests_nothing(page, tmp_path):
    brief = incident(
        "2001:db8:1234:5678:9abc:def0:1234:5678", seconds=0.02, collateral=None, evidence=(HOSTILE,)
    )
    path = tmp_path / "report.html"
    write_report(detection(brief, *crowd(499).incidents, notices=[HOSTILE]), path, HOSTILE)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))  # a blocked request shows here
    page.goto(path.as_uri())

    expect(page.locator("#overview .point")).to_have_count(500)
    expect(page.locator(".incident h2").first).to_have_text("10.0.1.242")
    page.select_option("#order", "seconds")
    expect(page.locator(".incident h2").last).to_contain_text("2001:db8")

    page.fill("#search", "2001:DB8")
    card = page.locator(".incident:not([hidden])")
    card.locator("summary").click()
    expect(card.locator(".scatterlayer .trace")).to_have_count(2)
    expect(card.locator(".shapelayer path")).to_have_count(1)
    expect(card.locator("tbody tr").first).to_contain_text("unknown")
    expect(card.locator("code")).to_have_text(brief.filter.bpf)

    for shown in (card.locator("li"), page.locator(".notice"), page.locator("header b")):
        expect(shown).to_have_text(printable(HOSTILE))
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert (requests, complaints) == ([path.as_uri()], [])


def test_a_calm_report_is_small(tmp_path):
    write_report(detection(), tmp_path / "report.html", "quiet.pcap")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "No flood found" in page
    assert len(page) < 20_000
