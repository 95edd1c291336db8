"""Each rule, through a real store: an episode in which it fires, and an almost equal one in which it does not."""

import json

import pytest

from episoded.analysis.episodes.rules import RULES
from episoded.capture.brokers.settings import StompSettings
from episoded.capture.databases import rows
from episoded.capture.stomp.checks import unreachable
from episoded.schemas.findings import Category
from episoded.store.database import open_pool
from episoded.store.events import Kind, note
from tests.support.database import create_database, drop_database, run
from tests.support.scenes import TOPIC, Scene, play, stamp
from tests.support.story import Story, at, event, profile_with, watermark

CASES = {}


def case(rule, says, cause=None, workflow="stf_datataking"):
    """Registers a function that builds an episode with or without the fault.

    `says` must be in the finding's text.
    """

    def register(build):
        CASES[build.__name__] = (rule, says, cause, workflow, build)

    return register


@case("agent-left-early", "shut down")
def a_clean_exit_counts_only_if_something_was_lost(s, faulty):
    s.registered("data", left=15)
    s.registered("data", born=25, number=2)
    s.file(10)
    s.file(20 if faulty else 26, None if faulty else 1, by=2)
    s.file(30, by=2)
    s.end()


@case("agent-left-early", "was ended by SIGKILL")
def a_crash_counts_only_during_the_run(s, faulty):
    s.record(-5, "agent_started")
    s.file(10)
    s.end()
    s.record(50 if faulty else 150, "agent_exited", signal="SIGKILL")


@case("exit-not-reported", "left no exit stamp")
def an_exit_is_inferred_or_reported(s, faulty):
    s.registered("data", clean=not faulty)
    s.file(10)
    s.end()


@case("active-after-exit", "20.0 s after")
def clocks_may_differ_by_a_few_seconds(s, faulty):
    s.record(-5, "agent_started")
    s.record(11, "agent_exited")
    s.file(10, 21 if faulty else 3)
    s.end()


@case("listens-where-nothing-is-sent", "/queue/nowhere")
def a_control_queue_has_a_sender(s, faulty):
    s.registered("sorter", listens=["/queue/nowhere" if faulty else "/queue/workflow_control"])
    s.end()


@case("listens-where-nothing-is-sent", "/topic/epic.#")
def a_subscription_may_lack_its_prefix_or_end_in_a_wildcard(s, faulty):
    s.registered("sorter", listens=["/topic/epic.#"] if faulty else ["epictopic", "/topic/panda.#"])
    s.end()


@case("enabled-agent-never-started", "agents.sampler.enabled")
def a_disabled_agent_need_not_register(s, faulty):
    s.execution(agents={"stf-data": {"enabled": True}, "sampler": {"enabled": faulty}})
    s.registered("data")
    s.end()


@case("namespace-mismatch", "elsewhere")
def an_agent_elsewhere_matters_only_if_none_is_here(s, faulty):
    s.execution(agents={"fastmon": {"enabled": True}})
    s.registered("data")
    s.end()
    s.registered("fastmon", namespace="elsewhere", number=2)
    if not faulty:
        s.registered("fastmon")


@case("lost-while-consumer-down", "000020.stf", cause="agent-left-early")
def a_message_is_lost_to_an_exit_only_if_the_agent_left_first(s, faulty):
    s.registered("data", left=15 if faulty else 150)
    s.file(10)
    s.file(20, None)
    s.end()


@case("lost-while-consumer-down", "2 stf_gen", cause="agent-left-early")
def a_backlog_is_lost_with_its_agent_even_if_it_restarts_under_that_name(s, faulty):
    s.record(-5, "agent_started")
    s.file(10, 5)
    s.file(11, None)
    s.file(12, None)
    s.file(30)
    s.end()
    if faulty:
        s.record(16, "agent_exited", signal="SIGKILL")
        s.record(25, "agent_started")


@case("lost-while-consumer-down", "fell silent and was replaced", cause="agent-left-early")
def a_silent_agent_counts_as_gone_once_it_has_a_successor(s, faulty):
    s.registered("data", left=5 if faulty else 95, clean=None)
    s.registered("data", born=25, number=2)
    s.file(10)
    s.file(20, None)
    s.file(30, by=2)
    s.end()


@case(
    "lost-while-interrupted", "1 stf_gen message lost while data was disconnected", cause="agent-disconnected"
)
def a_loss_is_put_down_to_a_disconnection_only_if_they_overlap(s, faulty):
    s.heartbeats(disconnected=(15, 25) if faulty else (70, 80))
    s.file(10)
    s.file(20, None)
    s.file(30)
    s.end()


@case("ignored-by-live-consumer", "1 stf_gen message unconsumed although data was up")
def an_agent_that_dropped_its_answer_with_its_connection_was_not_up(s, faulty):
    s.heartbeats(disconnected=(0, 0) if faulty else (35, 200))
    s.file(10)
    s.file(20, None)
    s.end()


@case("agent-disconnected", "from the bus for 10.0 s")
def the_broker_shows_the_disconnection_of_an_agent_that_records_nothing(s, faulty):
    s.registered("data")
    s.subscribed("data", until=15 if faulty else None)
    if faulty:
        s.subscribed("data", since=25)
    s.file(10)
    s.file(20, None)
    s.file(30)
    s.end()


@case("lost-while-consumer-down", "1 stf_gen message lost while data was down", cause="agent-left-early")
def an_agent_that_left_the_broker_was_not_up_whatever_the_monitor_says(s, faulty):
    s.registered("data")
    s.subscribed("data", until=45 if faulty else None)
    s.file(10)
    s.file(20, None)
    s.end()


@case("ignored-by-live-consumer", "although data was up")
def a_subscription_alone_shows_that_an_agent_was_up(s, faulty):
    if faulty:
        s.subscribed("data")
    s.file(10)
    s.file(20, None)
    s.end()


@case("agent-disconnected", "from the bus for 10.0 s", cause="handler-failed")
def a_disconnection_counts_only_if_something_was_lost(s, faulty):
    s.heartbeats(disconnected=(15, 25))
    s.receipt(14.9, s.file(14, None), "failed", error="no such key")
    s.file(20 if faulty else 26, None if faulty else 1)
    s.end()


@case("agent-froze", "froze for 45.0 s")
def a_slow_agent_is_frozen_only_if_its_heartbeats_stopped(s, faulty):
    s.heartbeats(silent=(15, 55) if faulty else (0, 0))
    s.file(20, 36)
    s.end()


@case("agent-froze", "froze for 40.0 s")
def a_late_answer_shows_a_freeze_unless_the_message_was_sent_again(s, faulty):
    s.file(10)
    sent = s.file(20, 40)
    if not faulty:
        s.events.append(event(59, sent.body, destination=TOPIC))
    s.end()


@case("broker-outage", "lost their connections to the broker at once")
def two_disconnections_point_to_the_broker_only_if_they_coincide(s, faulty):
    s.heartbeats(disconnected=(15, 25))
    s.heartbeats("sorter", disconnected=(15, 30) if faulty else (40, 50))
    s.file(20, None)
    s.end()


def numbered(s, *numbers):
    for number in numbers:
        s.send(10 * number, "stf_gen", filename=s.filename(10 * number), sequence=number)
        s.send(10 * number + 1, "stf_ready", "data", filename=s.filename(10 * number))
    s.send(100, "end_run", total_stf_files=4)


@case("never-reached-the-bus", "2 stf_gen messages never reached", cause="agent-disconnected")
def a_disconnected_sender_loses_nothing_if_its_numbers_are_complete(s, faulty):
    s.heartbeats("daq_simulator", disconnected=(15, 35))
    numbered(s, *((1, 4) if faulty else (1, 2, 3, 4)))


@case("send-failed", "broken pipe", cause="agent-disconnected")
def a_failed_send_counts_only_if_no_retry_got_through(s, faulty):
    s.heartbeats(disconnected=(10, 15))
    sent = s.file(10, 6)
    s.failed_send(11, cause=sent, body=b"another" if faulty else s.events[-1].body)
    s.receipt(17, sent, "handled")
    s.end()


@case("service-failed", "The API at db.example:8002 answered 503 to data-agent")
def one_agents_error_counts_only_if_work_was_lost_after_it(s, faulty):
    s.registered("data")
    s.file(10)
    s.log(19 if faulty else 90, "ERROR", "POST http://me:secret@db.example:8002/files/: HTTP 503")
    s.file(20, None)
    s.end()


@case("service-failed", "The API at db.example:443 did not answer data-agent")
def a_service_that_fails_for_two_agents_counts_without_a_loss(s, faulty):
    for kind, host in ("data", "db"), ("sorter", "db" if faulty else "other"):
        s.registered(kind)
        s.log(10, "ERROR", f"HTTPSConnectionPool(host='{host}.example', port=443): Read timed out.", kind)
    s.end()


def restart(s, kind, at):
    s.record(-5, "agent_started", kind)
    s.record(at, "agent_exited", kind, exit_code=0)
    s.record(at + 2, "agent_started", kind, 2)


def fail_on_file(s, seconds, by, error="no such file"):
    s.file(seconds, by=by)
    s.receipt(seconds + 2, s.events[-1], "failed", "fastmon", error=error)


@case("restart-lost-state", "fastmon did not process 1 stf_ready", cause="agent-left-early")
def a_restart_explains_failures_only_if_there_were_none_before(s, faulty):
    restart(s, "data", 15)
    if not faulty:
        fail_on_file(s, 10, by=1)
    fail_on_file(s, 20, by=2)
    s.end()


@case("restart-lost-state", "fastmon did not process 1 stf_ready", cause="agent-left-early")
def a_restart_explains_failures_only_if_they_begin_with_it(s, faulty):
    restart(s, "data", 15)
    if not faulty:
        s.file(20, by=2)
        s.samples(20, 1)
    fail_on_file(s, 30, by=2)
    s.end()


@case("restart-lost-state", "was restarted in mid-run", cause="agent-left-early")
def a_restart_explains_a_rejected_request_but_not_a_broken_service(s, faulty):
    restart(s, "data", 15)
    fail_on_file(s, 20, by=2, error=f"http://db.example/files/ answered {400 if faulty else 502}")
    s.end()


@case("restart-lost-state", "data did not process 1 stf_gen", cause="agent-left-early")
def a_new_process_lost_its_state_only_if_it_does_no_work_at_all(s, faulty):
    restart(s, "data", 15)
    s.file(10)
    s.file(20, None)
    if not faulty:
        s.file(30, by=2)
    s.end()


@case("duplicate-work", "did the same work, on 1 stf_gen")
def replicas_may_share_the_messages_between_them(s, faulty):
    s.file(10)
    s.file(20, by=2)
    if faulty:
        s.send(11.5, "stf_ready", "data", 2, filename=s.filename(10))
    s.end()


@case("duplicate-work", "did the same work")
def a_failure_beside_a_success_is_duplicate_work_unless_it_was_retried(s, faulty):
    sent = s.file(10, 5)
    s.record(-5, "agent_started")
    s.record(-5, "agent_started", number=2)
    s.receipt(11, sent, "failed", number=2, error="exists", finished_at=stamp(12))
    s.receipt(10.5 if faulty else 13, sent, "handled")
    s.end()


@case("duplicate-work", "were given the same work")
def a_silent_second_agent_gets_the_same_work_from_a_topic_but_not_from_a_queue(s, faulty):
    s.registered("data")
    s.registered("data", number=2, listens=[TOPIC if faulty else "/queue/epictopic"])
    s.file(10)
    s.end()


def sampled(s, *counts):
    for index, count in enumerate(counts, start=1):
        s.file(10 * index)
        s.samples(10 * index, count)
    s.end()


@case("fewer-follow-ups", "as few as 6, where the others got 7.")
def a_small_number_of_follow_ups_is_a_fault_only_if_the_others_are_equal(s, faulty):
    sampled(s, 7, 6, 7, 7, 7 if faulty else 9)


@case("fewer-follow-ups", "as few as 3, where the others got 7 or more", cause="agent-left-early")
def among_unequal_numbers_the_smallest_counts_if_its_agent_left_just_then(s, faulty):
    s.registered("fastmon", left=33 if faulty else 150)
    sampled(s, 7, 9, 3)


@case("sent-before-consumer", "started 5.0 s after")
def a_race_needs_a_consumer_started_after_the_send(s, faulty):
    s.registered("data", born=15 if faulty else 5)
    s.file(10, None)
    s.file(20)
    s.end()


@case("ignored-by-live-consumer", "000020.stf")
def a_consumer_was_up_if_it_took_a_later_message(s, faulty):
    s.file(10)
    s.file(20, None)
    s.file(30, by=1 if faulty else 2)
    s.end()


@case("unconsumed", "does not tell whether it was up")
def a_loss_is_unexplained_only_if_nothing_is_known_of_the_consumer(s, faulty):
    s.file(10)
    s.file(20, None)
    s.end()
    if not faulty:
        s.registered("data")


@case("handler-failed", "disk full")
def a_failure_that_is_retried_does_not_count(s, faulty):
    s.receipt(11, s.file(10, None if faulty else 5), "failed", error="disk full")
    s.end()


@case("error-then-success", "disk full")
def a_follow_up_after_a_failure_needs_a_retry(s, faulty):
    sent = s.file(10, 3)
    s.receipt(11, sent, "failed", error="disk full", receipt_id="first")
    s.end()
    if not faulty:
        s.receipt(12, sent, "handled", receipt_id="second")


@case("error-then-success", "Could not store part-17.dat")
def logged_success_contradicts_only_an_error_about_the_same_thing(s, faulty):
    s.registered("data")
    s.log(10, "ERROR", "Could not store part-17.dat")
    s.end()
    s.log(10.1, "INFO", f"Successfully stored part-{17 if faulty else 18}.dat")


@case("unexpected-consumer", "meant for others")
def an_agent_may_act_where_the_profile_allows(s, faulty):
    s.receipt(11, s.file(10), "handled", kind="intruder" if faulty else "processing")
    s.end()


@case("no-execution-id", "1 message without")
def a_message_names_its_execution_or_only_its_run(s, faulty):
    s.send(5, "note", execution_id=None if faulty else s.id)
    s.end()


@case("answered-after-deadline", "after 31.0 s")
def a_follow_up_is_late_a_second_after_the_deadline(s, faulty):
    s.file(10, 31 if faulty else 29)
    s.end()


@case("backlog-growing", "grew to 100.0 s")
def a_backlog_that_shrinks_again_does_not_count(s, faulty):
    for number in range(20):
        s.file(number + 1, 5 * (number + 1))
    for number in range(0 if faulty else 10):
        s.file(30 + 6 * number, 91 - 6 * number)
    s.end()


@case("completed-with-losses", "hides 1 stf_gen", cause="unconsumed")
def only_completed_hides_losses(s, faulty):
    s.file(10)
    s.file(20, None)
    s.end()
    s.execution("completed" if faulty else "terminated")


@case("completed-with-losses", "1 job failed", cause="jobs-failed")
def a_job_that_was_redone_is_no_loss(s, faulty):
    s.task()
    s.job("failed", "bad input", inputs=["a"])
    s.end()
    s.job(created=50, started=60, inputs=["b" if faulty else "a"])


@case("run-never-ended", "No end_run was sent", cause="agent-left-early")
def a_run_ends_or_its_runner_dies_first(s, faulty):
    s.registered("daq_simulator", left=110, clean=False)
    s.file(10)
    if not faulty:
        s.end()


@case("pause-never-resumed", "pause_run")
def a_pause_is_resumed_or_not(s, faulty):
    s.send(10, "pause_run")
    s.send(5 if faulty else 20, "resume_run")


@case("final-state-changed", "completed and then as terminated")
def only_a_final_state_must_not_change(s, faulty):
    s.execution("completed" if faulty else "running", read_at=100)
    s.execution("terminated", read_at=101)


@case("run-failed", "division by zero")
def a_stopped_run_did_not_fail(s, faulty):
    s.registered("daq_simulator")
    s.log(99, "ERROR", "division by zero", "daq_simulator")
    s.execution("failed" if faulty else "terminated")


@case("failure-without-reason", "The run failed with no reason", cause="run-failed")
def a_logged_error_is_a_reason(s, faulty):
    s.registered("daq_simulator")
    s.execution("failed")
    s.log(99, "INFO" if faulty else "ERROR", "giving up", "daq_simulator")


@case("failure-without-reason", "1 job failed with no reason", cause="jobs-failed")
def a_failed_job_gives_its_error_or_not(s, faulty):
    s.task()
    s.job("failed", None if faulty else "bad input")
    s.end()


@case("task-never-submitted", "No task is known", cause="agent-left-early", workflow="prompt_processing")
def a_submitter_may_leave_once_it_has_submitted(s, faulty):
    s.registered("processing", left=10)
    s.end()
    if not faulty:
        s.task()
        s.job()


@case("task-failed", "no brokerage candidate")
def a_task_fails_or_finishes(s, faulty):
    s.task("broken" if faulty else "done", error="no brokerage candidate")
    s.job()
    s.end()


@case("task-partly-done", "may be incomplete")
def a_task_that_finished_is_not_done(s, faulty):
    s.task("finished" if faulty else "done")
    s.job()
    s.end()


@case("task-without-jobs", "had no jobs")
def one_job_is_enough(s, faulty):
    s.task()
    s.end()
    if not faulty:
        s.job()


@case("task-unannounced", "went unannounced")
def a_task_is_announced_or_found_by_its_name(s, faulty):
    s.task(announced=not faulty)
    s.job()
    s.end()


@case("site-fails-in-setup", "All 3 jobs at SITE_B")
def one_good_job_clears_a_site(s, faulty):
    s.task()
    s.job(site="SITE_A" if faulty else "SITE_B")
    s.end()
    for _ in range(3):
        s.job("failed", "Failed to set up the container", site="SITE_B")


@case("wall-time-kills", "1 job ran out of time")
def only_an_error_of_time_is_a_wall_time_kill(s, faulty):
    s.task()
    s.job("failed", "Reached the walltime limit" if faulty else "Reached the memory limit")
    s.end()


@case("timed-out-then-succeeded", "a retry succeeded")
def a_retry_has_the_same_inputs(s, faulty):
    s.task()
    s.job("failed", "Payload timed out", inputs=["a"])
    s.end()
    s.job(created=50, started=60, inputs=["a" if faulty else "b"])


@case("jobs-failed", "30 jobs failed")
def thirty_jobs_with_one_error_are_one_finding(s, faulty):
    s.task()
    s.end()
    for number in range(30):
        s.job("failed" if faulty else "cancelled", f"bad event {number} in part-{number}.dat")


@case("jobs-cancelled", "1 job cancelled", cause="task-failed")
def cancelled_jobs_cascade_only_from_a_failed_task(s, faulty):
    s.task("failed" if faulty else "done", error="too many failures")
    s.job("cancelled", started=None)
    s.end()


@case("job-before-input", "started 5.0 s before")
def a_file_is_ready_only_once_it_is_announced_so(s, faulty):
    s.task()
    s.file(10, 25 if faulty else 15)
    s.job(inputs=[s.filename(10)])
    s.end()


@case("files-failed", "1 slice file failed")
def a_file_that_fails_and_is_then_processed_did_not_fail(s, faulty):
    for seconds, state in [(10, "failed"), (20, "failed" if faulty else "done")]:
        s.send(
            seconds,
            "slice_result",
            "worker",
            content={"state": state, "result": {"result": {"tf_filename": "x"}}},
        )
    s.end()


@pytest.fixture(scope="module")
def outcomes(server_url, template):
    """All the episodes settle at one watermark, in one database."""
    scenes = {(name, faulty): Scene(CASES[name][3]) for name in CASES for faulty in (True, False)}
    for (name, faulty), scene in scenes.items():
        CASES[name][4](scene, faulty)

    async def play_all():
        async with open_pool(url) as pool:
            return await play(Story(pool), *scenes.values())

    url = create_database(server_url, template)
    yield dict(zip(scenes, run(play_all()), strict=True))
    drop_database(server_url, url)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_fires_on_its_fault_and_not_on_a_near_miss(outcomes, name):
    rule, says, cause, *_ = CASES[name]
    fired, not_fired = outcomes[name, True], outcomes[name, False]
    assert rule in fired.keys() - not_fired.keys()
    assert says in " ".join(fired[rule][part] for part in ("title", "description", "evidence"))
    assert fired[rule]["cascades_from"] == (cause and fired[cause]["id"])


def test_every_rule_has_a_case_and_every_category_a_rule():
    assert {rule for rule, *_ in CASES.values()} == {rule.id for rule in RULES.rules}
    assert {rule.category for rule in RULES.rules} == set(Category)


async def test_a_healthy_run_with_every_source_has_no_findings(story):
    s = Scene()
    s.execution(agents={"data": {"enabled": True}})
    s.registered("data")
    s.task()
    s.end()
    s.receipt(11, s.file(10), "handled")
    s.job(inputs=[s.filename(10)])
    assert await play(story, s) == [{}]


async def test_a_cascade_runs_from_a_broken_site_to_cancelled_jobs(story):
    s = Scene()
    s.task("failed")
    s.job("cancelled", started=None)
    s.end()
    jobs = [s.job("failed", "cvmfs is not mounted", site="SITE_B") for _ in range(2)]
    (found,) = await play(story, s)
    site, task = found["site-fails-in-setup"], found["task-failed"]
    assert (site["id"], site["severity"], site["priority_score"], site["links"]["jobs"]) == (
        1,
        "critical",
        14,
        jobs,
    )
    assert (task["cascades_from"], found["jobs-cancelled"]["cascades_from"]) == (1, task["id"])


@pytest.mark.parametrize("is_broker_down", [True, False])
async def test_a_gap_shows_an_outage_only_if_the_broker_was_unreachable(story, is_broker_down):
    reason = unreachable(StompSettings(), OSError()) if is_broker_down else "episoded was stopped"
    missed, ignored, unharmed = scenes = Scene(), Scene(), Scene()
    for s in scenes:
        s.execution()
        s.registered("data")
    numbered(missed, 1, 4)
    numbered(unharmed, 1, 2, 3, 4)
    ignored.file(10)
    ignored.file(40, None)
    ignored.file(50)
    ignored.end()
    missed.events.append(note("kafka", Kind.GAP, at(35), started_at=at(15), ended_at=at(35), reason=reason))
    missed.events.append(watermark(1000, rows.MONITOR))
    found = await play(story, *scenes)
    expected = [
        ["broker-outage", "never-reached-the-bus", "completed-with-losses"],
        ["broker-outage", "lost-while-interrupted", "completed-with-losses"],
        [],
    ]
    if not is_broker_down:
        expected = [expected[0][1:], ["ignored-by-live-consumer", "completed-with-losses"], []]
    assert [sorted(one, key=lambda rule: one[rule]["id"]) for one in found] == expected


async def test_a_message_that_its_agent_died_on_is_lost_to_the_exit_and_is_no_failed_handler(story):
    s = Scene()
    s.record(-5, "agent_started")
    s.receipt(10.1, s.file(10, None), "received")
    s.record(50, "agent_exited", signal="SIGKILL")
    (found,) = await play(story, s.end())
    assert sorted(found) == ["agent-left-early", "completed-with-losses", "lost-while-consumer-down"]


async def test_a_consumer_that_never_started_explains_what_it_missed(story):
    s = Scene()
    s.execution(agents={"data": {"enabled": True}})
    s.registered("daq_simulator")
    s.file(10, None)
    s.end()
    s.registered("data", namespace="elsewhere")
    (found,) = await play(story, s)
    chain = ["namespace-mismatch", "enabled-agent-never-started", "unconsumed", "completed-with-losses"]
    assert [found[rule]["cascades_from"] for rule in chain] == [
        None,
        *(found[rule]["id"] for rule in chain[:-1]),
    ]


async def test_a_profile_that_names_no_senders_accuses_no_listener(story):
    s = Scene()
    s.registered("sorter", listens=["/queue/nowhere", TOPIC])
    s.end()
    assert await play(story, s, profile=profile_with("[findings]")) == [{}]


async def test_a_task_that_succeeded_may_have_had_its_jobs_purged(story):
    scenes = Scene().end(), Scene().end()
    scenes[0].task("done")
    scenes[1].task("broken")
    found = await play(story, *scenes)
    assert [one["task-without-jobs"]["severity"] for one in found] == ["low", "medium"]


async def test_an_end_that_only_the_monitor_could_have_heard_may_have_been_missed(story):
    copied, recorded = Scene(), Scene()
    content = json.loads(copied.events.pop().body)
    copied.row(rows.MESSAGES, "first", message_content=content, sent_at=stamp(0))
    copied.execution()
    recorded.execution()
    found = await play(story, copied, recorded)
    assert [one["run-never-ended"]["severity"] for one in found] == ["low", "medium"]
