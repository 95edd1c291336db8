"""What Kafka's command-line tools and web consoles save."""
