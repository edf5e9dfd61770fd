"""The folder that holds one party's keys, vault, trust and local registry."""

import os
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from urllib.parse import urlsplit

from msgspec.structs import replace

from modeldeed import stored
from modeldeed_protocol.checkpoints import LogKey
from modeldeed_protocol.encoding import Count, Key, Message, Text
from modeldeed_protocol.errors import BadInput, Refused
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.witnessing import Cosignature, WitnessKey, cosignatures
from modeldeed_registry import durable

if TYPE_CHECKING:
    from modeldeed.keys import Keys

Role: TypeAlias = Literal["registry", "arbiter", "witness", "ca", "tsa"]

MAX_NAME_LENGTH = 100


class Settings(Message, frozen=True, tag="modeldeed/settings/v1"):
    key: Key | None = None
    name: Text = ""
    registry: str | None = None
    certificates: str = ""
    delegation: Signed | None = None


class Trust(Message, frozen=True, tag="modeldeed/trust/v1"):
    registry: tuple[Text, ...] = ()
    arbiter: tuple[Key, ...] = ()
    ca: tuple[str, ...] = ()
    """Certificates, as PEM."""
    tsa: tuple[str, ...] = ()
    witness: tuple[Text, ...] = ()
    quorum: Count | None = None

    @property
    def witnesses_needed(self) -> int:
        """By default more than half, so that two quorums always share a witness."""
        if self.quorum is not None:
            return self.quorum
        return len(self.witness_keys) // 2 + 1 if self.witness else 0

    @property
    def witness_keys(self) -> list[WitnessKey]:
        return list({key.public: key for key in map(WitnessKey.parse, self.witness)}.values())

    def cosignatures(self, checkpoint: str) -> list[Cosignature]:
        return cosignatures(checkpoint, map(WitnessKey.parse, self.witness))


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None, *, registry: str | None = None) -> None:
        """Both default to the environment: $MODELDEED_HOME and $MODELDEED_REGISTRY. Nothing is written until needed."""
        chosen = path or os.environ.get("MODELDEED_HOME")
        self.path = Path(chosen or _platform_folder()).expanduser().absolute()
        self._is_throwaway = not chosen and bool(os.environ.get("CI"))
        self._unlocked: dict[Key, Keys] = {}
        self._registry = registry or os.environ.get("MODELDEED_REGISTRY")

    @property
    def settings(self) -> Settings:
        return stored.read_if_present(self.path / "settings.json", Settings) or Settings()

    @property
    def registry_url(self) -> str | None:
        url = self._registry or self.settings.registry
        return checked_url(url) if url else None

    @property
    def trusted(self) -> Trust:
        return stored.read_if_present(self.path / "trust.json", Trust) or Trust()

    def init(self, name: str | None = None, registry: str | None = None) -> Key:
        """Make the keys if there are none, and set the display name and the registry. Keys are never replaced."""
        if name is not None and not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise BadInput("that is not a usable name", f"give 1 to {MAX_NAME_LENGTH} printable characters")
        url = registry and checked_url(registry)
        with self.lock("settings"):
            settings = self.settings
            key = settings.key or next(iter(self.public_keys()), None) or self._add_new_keys()
            settings = replace(settings, key=key, name=name or settings.name, registry=url or settings.registry)
            stored.write(self.path / "settings.json", settings)
        return key

    def configure(self, **changes: Any) -> None:
        self.init()
        with self.lock("settings"):
            stored.write(self.path / "settings.json", replace(self.settings, **changes))

    def keys(self, public: Key | None = None) -> "Keys":
        """This home's own keys, made on first use, or other ones that it holds."""
        from modeldeed.keys import load_keys

        public = public or self.settings.key or self.init()
        if public not in self._unlocked:
            self._unlocked[public] = load_keys(self.key_path(public))
        return self._unlocked[public]

    def key_path(self, public: Key) -> Path:
        return self.path / "keys" / f"{public}.json"

    def public_keys(self) -> list[Key]:
        return sorted(path.stem for path in (self.path / "keys").glob("*.json"))

    def trust(self, role: Role, key: str, *, remove: bool = False) -> None:
        """Declare a registry independent of claimants, an arbiter or a witness honest, or a certificate file sound."""
        if role in ("ca", "tsa"):
            key = read_certificates_file(Path(key))
        elif role == "arbiter":
            key = checked_key(key)
        else:
            key = str((LogKey if role == "registry" else WitnessKey).parse(key.strip()))
        with self.lock("trust"):
            trusted = self.trusted
            others = [known for known in getattr(trusted, role) if known != key]
            self._keep(replace(trusted, **{role: (*others, *([] if remove else [key]))}))

    def require_quorum(self, count: int | None) -> None:
        """How many trusted witnesses must cosign before a served registry's receipt counts. None is a majority."""
        with self.lock("trust"):
            self._keep(replace(self.trusted, quorum=count))

    def writable(self) -> Path:
        if self._is_throwaway:
            raise Refused(
                "this looks like a CI runner, whose disk would be thrown away with your claim on it",
                "set MODELDEED_HOME to a folder that is kept",
            )
        return self.path

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Every write to a home takes a lock."""
        return stored.locked(self.writable() / "locks" / name)

    def set_aside(self, path: Path) -> Path:
        """Move something out of the way, where nothing reads it, instead of deleting it."""
        folder = self.path / "set-aside" / stored.new_id()[:8]
        durable.make_private_folder(folder)
        return path.rename(folder / path.name)

    def _keep(self, trusted: Trust) -> None:
        if not 0 <= trusted.witnesses_needed <= len(trusted.witness_keys):
            raise BadInput(
                f"a quorum of {trusted.quorum} cannot be met by {len(trusted.witness_keys)} witnesses",
                "trust more of them, or first lower it with `modeldeed trust --quorum N`",
            )
        stored.write(self.path / "trust.json", trusted)

    def _add_new_keys(self) -> Key:
        from modeldeed.keys import Keys

        keys = Keys.generate()
        stored.write(self.key_path(keys.public), keys.file)
        return keys.public


def checked_key(text: str) -> Key:
    key = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise BadInput(f"{text[:80]!r} is not a party's key", "it is the 64 hex digits that `modeldeed init` prints")
    return key


def read_certificates_file(path: Path) -> str:
    """Only the certificates, since a PEM file often holds a private key as well."""
    from cryptography.hazmat.primitives.serialization import Encoding

    from modeldeed_judge.endorsement import read_certificates

    certificates = read_certificates(stored.given_bytes(path, "a PEM certificate").decode(errors="replace"))
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)


def checked_url(url: str, whose: str = "registry") -> str:
    try:
        parts = urlsplit(url.strip())
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise BadInput(f"the {whose}'s address is not a plain http(s) URL", "give one like http://127.0.0.1:8470")
    return parts.geturl().rstrip("/")


def _platform_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("modeldeed")
