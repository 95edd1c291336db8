rule_files: [../../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: a healthy recorder raises nothing, even with one of two daemons gone
    interval: 1m
    input_series:
      - { series: 'episoded_database_up{job="episoded", instance="a"}', values: 1x70 }
      - { series: 'episoded_database_up{job="episoded", instance="b"}', values: 1 stale }
      - { series: 'episoded_source_up{source="kafka"}', values: 1x68 0 0 }
      - { series: 'episoded_source_lag{source="kafka"}', values: 40x70 }
      - { series: episoded_projector_up, values: 1x70 }
      - { series: episoded_projector_stalled_seconds, values: 0x70 }
      - { series: episoded_watermark_ahead_seconds, values: 2x70 }
      - { series: episoded_set_aside, values: 3x70 }
      - { series: 'episoded_source_incomplete{source="monitor"}', values: 0x70 }
      - { series: episoded_projector_lag_seconds, values: 1x70 }
      - { series: episoded_deadline_overdue_seconds, values: 0x70 }
      - { series: 'episoded_gaps_open{source="kafka"}', values: 0x70 }
      - { series: episoded_last_reject_timestamp_seconds, values: 0x70 }
      - { series: 'episoded_notices_waiting{route="log"}', values: 0x70 }
      - { series: episoded_disk_left_seconds, values: 9000000x70 }
      - { series: 'episoded_alerts{state="acknowledged", live="true"}', values: 1x70 }
      - { series: 'episoded_alerts{state="open", live="false"}', values: 1x70 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 70m, exp_samples: [] }

  - name: a daemon that stops answering is noticed
    interval: 1m
    input_series:
      - { series: 'episoded_database_up{job="episoded"}', values: 1 1 1 stale }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{alertname="EpisodedSilent"}', value: 1 }]

  - name: each problem raises its alert, once for any number of daemons
    interval: 1m
    input_series:
      - { series: 'episoded_database_up{job="episoded"}', values: 0x70 }
      - { series: 'episoded_source_up{source="kafka", instance="a"}', values: 0x70 }
      - { series: 'episoded_source_up{source="kafka", instance="b"}', values: 0x70 }
      - { series: 'episoded_source_lag{source="kafka"}', values: 50000x70 }
      - { series: episoded_projector_stalled_seconds, values: 0+60x70 }
      - { series: episoded_watermark_ahead_seconds, values: 86400x70 }
      - { series: episoded_set_aside, values: 0x50 1x20 }
      - { series: 'episoded_source_incomplete{source="monitor"}', values: 1x70 }
      - { series: episoded_deadline_overdue_seconds, values: 0+60x70 }
      - { series: 'episoded_gaps_open{source="kafka"}', values: 1x70 }
      - { series: episoded_last_reject_timestamp_seconds, values: 0+60x70 }
      - { series: 'episoded_notices_waiting{route="ops"}', values: 2x70 }
      - { series: episoded_disk_left_seconds, values: 86400x70 }
      - { series: 'episoded_alerts{state="open", live="true", kind="failed"}', values: 1x70 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="EpisodedSilent"}', value: 1 }
          - { labels: '{alertname="EpisodedSourceDown"}', value: 1 }
          - { labels: '{alertname="EpisodedSourceBehind"}', value: 1 }
          - { labels: '{alertname="EpisodedNotJudging"}', value: 1 }
          - { labels: '{alertname="EpisodedProjectorStalled"}', value: 1 }
          - { labels: '{alertname="EpisodedClockAhead"}', value: 1 }
          - { labels: '{alertname="EpisodedEventsSetAside"}', value: 1 }
          - { labels: '{alertname="EpisodedSourceIncomplete"}', value: 1 }
          - { labels: '{alertname="EpisodedGapOpen"}', value: 1 }
          - { labels: '{alertname="EpisodedRejects"}', value: 1 }
          - { labels: '{alertname="EpisodedNoticesStuck"}', value: 1 }
          - { labels: '{alertname="EpisodedDiskFilling"}', value: 1 }
          - { labels: '{alertname="EpisodedWorkflowAlert"}', value: 1 }
