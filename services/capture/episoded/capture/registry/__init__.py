"""Puts the schemas of Avro and Protobuf bodies in the log, from a registry or from files."""
