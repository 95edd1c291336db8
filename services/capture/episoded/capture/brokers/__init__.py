"""What the brokers' sources share."""
