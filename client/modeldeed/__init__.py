"""Prove that a copy of a machine-learning model is yours, and defeat false claims."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from modeldeed import arbiter, dispute
    from modeldeed.auditing import audit_case
    from modeldeed.backup import export_vault, import_vault
    from modeldeed.checking import Finding, check
    from modeldeed.committing import commit
    from modeldeed.deed import Deed, list_deeds, load
    from modeldeed.home import Home
    from modeldeed.protecting import protect
    from modeldeed.sealing import seal
    from modeldeed_protocol.errors import ModeldeedError

__all__ = [
    "Deed",
    "Finding",
    "Home",
    "ModeldeedError",
    "arbiter",
    "audit_case",
    "check",
    "commit",
    "dispute",
    "export_vault",
    "import_vault",
    "list_deeds",
    "load",
    "protect",
    "seal",
]

_DEFINED_IN = {
    "Deed": "modeldeed.deed",
    "Finding": "modeldeed.checking",
    "Home": "modeldeed.home",
    "ModeldeedError": "modeldeed_protocol.errors",
    "audit_case": "modeldeed.auditing",
    "check": "modeldeed.checking",
    "commit": "modeldeed.committing",
    "export_vault": "modeldeed.backup",
    "import_vault": "modeldeed.backup",
    "list_deeds": "modeldeed.deed",
    "load": "modeldeed.deed",
    "protect": "modeldeed.protecting",
    "seal": "modeldeed.sealing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Names load on first use, so that a command pays only for the libraries that it needs."""
        if name not in __all__:
            raise AttributeError(f"module 'modeldeed' has no attribute {name!r}")
        if name in _DEFINED_IN:
            return getattr(import_module(_DEFINED_IN[name]), name)
        return import_module(f"modeldeed.{name}")

    def __dir__() -> list[str]:
        return __all__
