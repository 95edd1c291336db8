"""`episoded resend` on real brokers: an agent is killed, started again, and sent what it missed."""

import json
import signal
import subprocess
from functools import partial

import pytest

from tests.support.daemon import PROGRAM
from tests.support.marks import first
from tests.support.outage import BUSES, ORDERS, placed
from tests.support.waiting import until
from tests.support.webhook import Webhook


@pytest.mark.parametrize("outage_bus", first(1, list(BUSES)), indirect=True)
async def test_lost_messages_are_sent_as_they_were_and_their_episodes_end_intact(outage):
    incident = await outage.lose_orders()
    if refusing := await outage.bus.refusing_destination():
        done, outcomes = await outage.resend(incident, "--to", refusing, "--yes")
        assert (done.returncode, outcomes) == (1, ["not sent"] * 3), done.stderr
        assert f"{outage.bus.kind} refused" in done.stderr
    done, outcomes = await outage.resend(incident, "--yes", "--who", "ann", "--why", "billing is back")
    assert (done.returncode, outcomes) == (0, ["sent"] * 3), done.stderr
    await until(lambda: outage.rows("select from incidents where resolution = 'done'"))
    assert outage.taken == [(placed(order), outage.bus.as_taken) for order in ORDERS]
    await outage.settle()
    episodes = await outage.rows("select episode_id, integrity from episodes order by 1")
    assert episodes == [(order, "intact") for order in ("before", *ORDERS)]
    assert await outage.rows("select kind, resolution from alerts") == [("unconsumed", "done")] * 3
    sent = await outage.rows("select resent_by, reason from resends where outcome = 'sent'")
    assert sent == [("ann", "billing is back")] * 3


@pytest.mark.slow
@pytest.mark.parametrize("outage_bus", ["artemis"], indirect=True)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
async def test_an_interrupted_resend_goes_on_with_the_rest(outage, number):
    incident = await outage.lose_orders()
    done, actions = await outage.resend(incident)
    assert (actions, outage.taken) == (["send"] * 3, []), done.stderr
    env = outage.env | {"EPISODED_DATABASE_URL": outage.url, "EPISODED_RESEND__RATE": "0.01"}
    with subprocess.Popen(
        [*PROGRAM, "resend", incident, "--yes"], env=env, stdout=subprocess.PIPE
    ) as stopped:
        await until(lambda: outage.rows("select from resends where outcome = 'sent'"))
        done, _ = await outage.resend(incident, "--yes")
        assert (done.returncode, "another resend is under way" in done.stderr) == (2, True)
        stopped.send_signal(number)
        assert stopped.stdout.read().count(b"not sent") == (2 if number == signal.SIGINT else 0)
    done, outcomes = await outage.resend(incident, "--yes")
    assert outcomes == ["sent", "sent", "skipped"], done.stderr
    await until(lambda: outage.rows("select from incidents where resolution = 'done'"))
    assert [body for body, _ in outage.taken] == list(map(placed, ORDERS))


@pytest.mark.slow
@pytest.mark.parametrize("outage_bus", ["kafka"], indirect=True)
async def test_an_outage_over_500_live_orders_is_one_incident_and_at_most_ten_notices(outage, serve):
    outage.daemon.stop()
    with Webhook() as hook:
        serve(outage.url, env=outage.env | {"EPISODED_NOTIFY": json.dumps([{"url": hook.url()}])})
        orders = [placed(f"o{number}") for number in range(500)]
        for done in range(50, 501, 50):
            await outage.bus.place(*orders[done - 50 : done])
            await until(partial(outage.rows, f"select from alerts having count(*) = {done}"))
        ((incident,),) = await outage.rows("select incident_id from incidents")
        await outage.start_billing()
        outage.env["EPISODED_RESEND__RATE"] = "200"
        done, outcomes = await outage.resend(incident, "--yes")
        assert outcomes == ["sent"] * 500, done.stderr
        await until(lambda: "Resolved" in hook.changes)
    await outage.settle()
    assert [body for body, _ in outage.taken] == orders
    assert await outage.rows("select integrity, count(*) from episodes group by 1") == [("intact", 500)]
    assert await outage.rows("select resolution, alert_count from incidents") == [("done", 500)]
    assert len(hook.changes) <= 10
    assert hook.changes == ["Alert"] * 3 + ["Incident"] * (len(hook.changes) - 4) + ["Resolved"]
