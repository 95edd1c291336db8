"""Kafka's consumer groups as a witness: their committed offsets, and their members."""
