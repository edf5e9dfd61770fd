"""The registry's public pages. They show only what the log itself does, and the names that keys have enrolled."""

from modeldeed_registry.pages.routes import add_pages

__all__ = ["add_pages"]
