"""From the bytes of a body to its fields: JSON, CloudEvents, Avro and Protobuf."""
