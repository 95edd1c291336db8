"""What the Kafka and STOMP sources share."""
