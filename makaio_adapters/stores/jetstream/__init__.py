"""The store that keeps sessions in NATS JetStream."""
