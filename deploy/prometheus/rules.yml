# For a scrape job named episoded. Every daemon reports the same store, hence `max without (instance)`.
groups:
  - name: episoded-recorder
    rules:
      - alert: EpisodedSilent
        expr: absent(episoded_database_up{job="episoded"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No episoded daemon answers with a working database, so nothing is recorded and no alert is raised.

      - alert: EpisodedSourceDown
        expr: max without (instance) (episoded_source_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.source }} source is not recording. Run `episoded doctor`.

      - alert: EpisodedSourceBehind
        expr: max without (instance) (episoded_source_lag) > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.source }} source holds {{ $value }} messages that are not yet in the log.

      - alert: EpisodedNotJudging
        expr: >
          max without (instance) (episoded_projector_up) == 0
          or max without (instance) (episoded_projector_lag_seconds) > 60
          or max without (instance) (episoded_deadline_overdue_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The views are behind the log, or deadlines go unjudged, so alerts are late. Run `episoded status`.

      - alert: EpisodedProjectorStalled
        expr: max without (instance) (episoded_projector_stalled_seconds) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The projector makes no progress, so no alert is raised. `episoded status` gives the cause.

      - alert: EpisodedClockAhead
        expr: max without (instance) (episoded_watermark_ahead_seconds) > 60
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A watermark is in the future, so deadlines pass too early. Correct the clocks of the daemon and the database.

      - alert: EpisodedEventsSetAside
        expr: max without (instance) (delta(episoded_set_aside[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: An event could not be projected. The view `set_aside` says why.

      - alert: EpisodedSourceIncomplete
        expr: max without (instance) (episoded_source_incomplete) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.source }} source cannot read all that it should. Run `episoded status`.

      - alert: EpisodedGapOpen
        expr: max without (instance) (episoded_gaps_open) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.source }} source is blind, and verdicts of this period will be unknown.

      - alert: EpisodedRejects
        expr: time() - max without (instance) (episoded_last_reject_timestamp_seconds) < 900
        labels: { severity: info }
        annotations:
          summary: An event could not be read. The view `rejects` says why.

      - alert: EpisodedNoticesStuck
        expr: max without (instance) (episoded_notices_waiting) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Notices for {{ $labels.route }} are not getting through. Run `episoded status`.

      - alert: EpisodedDiskFilling
        expr: min without (instance) (episoded_disk_left_seconds) < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The database fills its disk within a week. Run `episoded archive`, or add room.

  - name: episoded-workflows
    rules:
      - alert: EpisodedWorkflowAlert
        expr: max without (instance, live, state) (episoded_alerts{state="open", live="true"}) > 0
        labels: { severity: warning }
        annotations:
          summary: Namespace {{ $labels.namespace }} has an open {{ $labels.kind }} alert. Run `episoded alerts`.
