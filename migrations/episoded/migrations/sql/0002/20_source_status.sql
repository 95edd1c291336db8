alter table episoded_log.source_status rename column memory to source_state;
alter table episoded_log.source_status add column incomplete boolean not null default false;
