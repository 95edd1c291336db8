-- A schema's event has the schema's name as its destination.
create index events_schemas on episoded_log.events (destination, position) where kind = 'schema';
