"""The STOMP source, for ActiveMQ Artemis and Classic."""
