"""The Celery worker: model and tool steps, leases, the sweeper and the built-in tools."""
