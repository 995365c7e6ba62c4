"""What operators see of a running Tarry: logs, metrics and traces."""
