"""The source for RabbitMQ and NATS JetStream, built on FastStream. Their client libraries are optional extras."""
