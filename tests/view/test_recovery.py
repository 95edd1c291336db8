"""On real brokers: an agent is killed and restarted, and what it missed is resent from the browser."""

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.outage import ORDERS, placed
from tests.view.support import PATIENCE_MS, chromium_program

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
async def page():
    """The brokers' helpers are asynchronous, so this browser is too."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium_program())
        page, faults = await browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.stack))
        yield page
    assert faults == []


@pytest.mark.parametrize(
    "outage_bus", [pytest.param("artemis", marks=pytest.mark.slow), "kafka"], indirect=True
)
async def test_what_a_killed_agent_missed_is_resent_from_the_browser(outage, page):
    incidents, dialog = page.get_by_role("region", name="Open incidents"), page.get_by_role("dialog")

    async def press(name):
        await page.get_by_role("button", name=name, exact=True).click()

    await page.goto(outage.daemon.address)
    await outage.lose_orders()
    await expect(incidents.locator("tbody tr")).to_contain_text(["3 placed unconsumed by billing"])
    await press("Resend…")
    await expect(dialog).to_contain_text(f"This would publish 3 messages to {outage.bus.name}")
    await expect(dialog.get_by_label("To send").locator("td:last-child")).to_have_text(ORDERS)
    await dialog.get_by_label("Your name").fill("ann")
    await dialog.get_by_label("Note").fill("billing is back")
    if refusing := await outage.bus.refusing_destination():
        await dialog.get_by_label("Destination").fill(refusing)
        await press("Show the plan")
        await expect(dialog).to_contain_text(f"3 messages to {refusing}")
        await press("Resend 3 messages")
        await expect(dialog).to_contain_text("Sent 0 of 3 messages")
        await expect(dialog.locator(".caution")).to_contain_text("kafka refused")
        await expect(dialog.get_by_label("Not sent").locator("td:last-child")).to_have_text(ORDERS)
        await press("Show the plan again")
        await dialog.get_by_label("Destination").fill("")
        await press("Show the plan")
    assert outage.taken == []
    await press("Resend 3 messages")
    await expect(dialog).to_contain_text("Sent 3 messages.")
    await press("Close")
    await expect(incidents.locator(".none")).to_have_text("No open incidents.")
    assert outage.taken == [(placed(order), outage.bus.as_taken) for order in ORDERS]

    await incidents.get_by_role("link", name="All incidents").click()
    await page.get_by_role("link", name="3 placed unconsumed by billing").click()
    await expect(page.get_by_label("Resends").locator("tbody tr").first).to_contain_text(
        "ann: billing is back3 sent"
    )
    await page.get_by_role("link", name="Episodes", exact=True).click()
    await expect(page.locator("tbody .badge")).to_have_text(["completed", "intact"] * 4)
    assert await outage.rows("select kind, resolution from alerts") == [("unconsumed", "done")] * 3
