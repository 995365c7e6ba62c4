"""The Postgres store: plain SQL on the schema `tarry`."""
