alter table episoded_log.outbox drop constraint outbox_change_check,
    add check (change in ('opened', 'grew', 'resolved', 'summary', 'incident', 'incident_closed'));

create table episoded_log.told_incidents (
    destination text,
    alert_id    text,
    incident_id text not null,
    state       text not null,
    notices     integer not null,
    size        bigint not null default 0,
    told_at     timestamptz not null default now(),
    due_at      timestamptz,
    primary key (destination, alert_id)
);
create index told_incidents_by_incident on episoded_log.told_incidents (incident_id);
create index told_incidents_due on episoded_log.told_incidents (due_at) where due_at is not null;
