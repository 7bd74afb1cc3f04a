"""Metrics and alerts. They run beside the member's agent, in threads that only read from it."""
