"""What every route is built on: its context, bodies and replies, event streams and limits."""
