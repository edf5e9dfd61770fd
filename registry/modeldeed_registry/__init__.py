"""The registry: an append-only log, a relay for cases, and their HTTP API."""
