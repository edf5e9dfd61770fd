"""The registry's HTTP API: its operations, their description, and the limits that guard them."""
