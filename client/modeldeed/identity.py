"""A party's key over its life: endorsed, locked, delegated, rotated and revoked; and marks changing hands."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from modeldeed import stored
from modeldeed.connection import Connection, RegistryMisbehaved
from modeldeed.docket import INVITATIONS, cases_on
from modeldeed.holding import chain_from, holder_keys, holders_of, keep, kept_notices, notice_path, require_title
from modeldeed.home import Home, checked_key, read_certificates_file
from modeldeed.keys import Keys
from modeldeed.registries import connect, connect_served, known_url
from modeldeed.transport import RegistryUnavailable
from modeldeed.vault import StoredMark, Vault
from modeldeed_judge.endorsement import certifies, read_certificates
from modeldeed_protocol.cases import UNDER_WAY, Party, Stage
from modeldeed_protocol.encoding import Key, Message
from modeldeed_protocol.errors import BadInput, Invalid, NotFound, Refused
from modeldeed_protocol.notices import Delegation, Handover, Offer, Revocation
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.steps import Verdict
from modeldeed_registry import durable

MAX_COMMON_NAME = 64


class Letter(Message, frozen=True, tag="modeldeed/letter/v1"):
    """A signed message as a file, for one party to hand to another."""

    signed: Signed


@dataclass(frozen=True)
class Change:
    key: Key
    """The key that was made, ended, delegated to or offered to."""
    logged_on: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def request_certificate(output: stored.PathLike, *, home: Home | None = None) -> Change:
    """Write a certificate signing request for your key and display name, for an authority to endorse."""
    home = home or Home()
    keys, name = home.keys(), home.settings.name
    if not 0 < len(name.encode()) <= MAX_COMMON_NAME:
        raise BadInput(
            f"a certificate needs a name of up to {MAX_COMMON_NAME} bytes", "run `modeldeed init --name NAME`"
        )
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(keys.file.signing_seed))
    request = x509.CertificateSigningRequestBuilder().subject_name(subject).sign(key, None)
    durable.write(stored.destination(output), request.public_bytes(Encoding.PEM))
    return Change(keys.public, notes=("have an authority sign it, then run `modeldeed key endorse CHAIN.pem`",))


def endorse(chain: stored.PathLike, *, home: Home | None = None) -> Change:
    """Attach a certificate chain for your key, leaf first, to the claims and answers that you make from now on."""
    home, certificates = home or Home(), read_certificates_file(Path(chain))
    key = home.init()
    if not certifies(read_certificates(certificates)[0], key):
        raise BadInput(f"the first certificate in {chain} is not for your key", "`modeldeed key request` asks for one")
    home.configure(certificates=certificates)
    return Change(key)


def set_passphrase(words: str | None, *, home: Home | None = None) -> Change:
    """Store your keys under a passphrase, or with None store them bare again."""
    home = home or Home()
    current = home.keys().public
    with home.lock("keys"):
        for keys in [home.keys(public) for public in home.public_keys()]:
            keys.save(home.key_path(keys.public), words)
    return Change(current, notes=("backups that you made before still hold the keys as they were",))


def delegate(to: str, *, output: stored.PathLike, home: Home | None = None) -> Change:
    """Let another key commit and seal marks that you own. It cannot claim, license or transfer them."""
    home, key, target = home or Home(), checked_key(to), stored.destination(output)
    signed = home.keys().sign(Delegation(key))
    with connect(home) as registry:
        logged_on = registry.publish(signed).registry
    stored.write(target, Letter(signed))
    return Change(key, (logged_on,), (f"its holder runs `modeldeed key act-for {target.name}`",))


def act_for(delegation: stored.PathLike | None, *, home: Home | None = None) -> Change:
    """Make new marks for the owner who signed this delegation, or with None for yourself again."""
    home = home or Home()
    key = home.init()
    signed = (
        stored.read_given(delegation, Letter, "a file from `modeldeed key delegate`").signed if delegation else None
    )
    if signed and signed.open(Delegation).delegate != key:
        raise BadInput(f"{delegation} delegates to another key", f"ask the owner for one to {key}")
    home.configure(delegation=signed)
    return Change(signed.signer if signed else key, notes=("new marks from this home belong to that key",))


def rotate(*, home: Home | None = None) -> Change:
    """Move every mark to a new key, and end the old one. Do this first if your key may have leaked."""
    home = home or Home()
    old = home.keys()
    with home.lock("keys"):
        # A rotation that was cut off is finished, since a registry may already hold it.
        pending = chain_from(home, old.public)
        notes = [] if pending else _left_behind(home, old.public)
        handover = pending[0] if pending else _hand_to_new_key(home, old)
        try:
            change = _announce(home, handover.signer, [handover], *notes)
        except Refused:
            notice_path(home, handover).unlink()
            raise
        home.configure(key=handover.signer, certificates="", delegation=None)
    return change


def revoke(key: str, *, abandon_marks: bool = False, home: Home | None = None) -> Change:
    """End one of your own keys, or your delegation to someone else's."""
    home, key = home or Home(), checked_key(key)
    is_ours = key in home.public_keys()
    held = [mark.name for mark in _marks(home) if is_ours and holders_of(mark)[-1] == key]
    if held and not abandon_marks:
        raise Refused(
            f"nobody could ever claim {', '.join(held[:5])} again",
            "`modeldeed key rotate` ends the key and keeps its marks; or pass --abandon-marks",
        )
    rotation = next((handover.digest for handover in chain_from(home, key) if is_ours), None)
    # A delegation ends only by the key that signed it, and those of a rotated key have ended already.
    signed = home.keys(key if is_ours else None).sign(Revocation(key, rotation))
    change = _announce(home, key, [signed])
    keep(home, signed)
    return change


def announce(*, home: Home | None = None) -> Change:
    """Log your rotations, revocations and transfers on the registries that you use now, where they are missing."""
    home = home or Home()
    return _announce(home, home.init(), kept_notices(home))


def publish_name(*, home: Home | None = None) -> Change:
    """Show your display name on your registry's public pages, where it stands as a claim."""
    home = home or Home()
    if not home.settings.name:
        raise BadInput("you have no name to publish", "run `modeldeed init --name NAME`")
    with connect_served(home, "publishing a name") as registry:
        registry.enrol()
    return Change(home.init(), notes=(f"it is shown, as unverified, at {registry.url}/keys/{home.init()}",))


def offer(name: str, to: str, *, output: stored.PathLike, home: Home | None = None) -> Change:
    """Offer a sealed mark to another key. It is theirs, with its original priority, once they accept."""
    mark, key, target = Vault(home).open(name), checked_key(to), stored.destination(output)
    stored.write(target, Letter(holder_keys(mark).sign(Offer(stored.new_salt(), key, mark.sealed.drawn.digest))))
    note = f"send it with the mark from `modeldeed vault export FILE --mark {name}`; they import that, and accept this"
    return Change(key, notes=(note,))


def accept(letter: stored.PathLike, *, home: Home | None = None) -> Change:
    """Accept the transfer of a mark that you have imported."""
    home, signed = home or Home(), stored.read_given(letter, Letter, "a file from `modeldeed transfer offer`").signed
    offered = signed.open(Offer)
    if offered.to not in home.public_keys():
        raise BadInput(f"{letter} is an offer to another key", f"ask the owner for one to {home.init()}")
    mark = next((mark for mark in _marks(home) if mark.record.statement.digest == offered.mark), None)
    if mark is None:
        raise NotFound("the offered mark is not in your vault", "get it from its owner, and `vault import` it first")
    handover = home.keys(offered.to).sign(Handover(signed))
    if signed.signer != holders_of(mark)[-1] and handover not in kept_notices(home):
        raise Refused(f"the offer is not from the key that holds {mark.name!r}", "ask its present owner for one")
    with connect(home) as registry:
        require_title(mark, registry, (handover,))
    change = _announce(home, offered.to, [handover], f"you now hold {mark.name!r}; its last owner knows its probes")
    keep(home, handover)
    return change


def _marks(home: Home) -> list[StoredMark]:
    vault = Vault(home)
    return [vault.open(name) for name in vault.names()]


def _left_behind(home: Home, key: Key) -> list[str]:
    """A leaked key cannot wait for these to finish, so they are reported rather than refused."""
    unsealed = [mark.name for mark in _marks(home) if not mark.is_sealed and mark.statement.owner == key]
    notes = [f"{name!r} was not sealed, and now cannot be; make it again" for name in unsealed]
    with connect(home) as registry:
        for live in (live for role in Party for live in cases_on(registry, role)):
            if live.case.stage in (*UNDER_WAY, Stage.CONTESTED):
                notes.append(f"case {live.case.id} cannot go on under the old key")
            if live.role is Party.CLAIMANT and (verdict := live.case.first(Verdict)) and verdict.enclosures:
                with suppress(Invalid):
                    path = live.write_case_file(live.enclosure(verdict), live.folder / "verdict.case")
                    notes.append(f"the old key can no longer fetch case {live.case.id}, so its file is saved as {path}")
    if any(home.path.glob(f"{INVITATIONS}/*.json")):
        notes.append(
            "if your home was copied, so were your invitations; tell the arbiter of any case that is still open"
        )
    return [
        *notes,
        "if your vault was copied too, its probes are known, so give your next release a new mark",
        "delegations and certificates ended with the old key; make a new backup now",
    ]


def _hand_to_new_key(home: Home, old: Keys) -> Signed:
    new = Keys.generate()
    new.save(home.key_path(new.public), old.words)
    handover = new.sign(Handover(old.sign(Offer(stored.new_salt(), new.public))))
    keep(home, handover)
    return handover


def _announce(home: Home, key: Key, notices: list[Signed], *notes: str) -> Change:
    """A notice has effect only in the logs that hold it: the home's own, and each that drew or anchors a mark."""
    with connect(home) as registry:
        for notice in notices:
            registry.publish(notice)
        logged_on, missed = [registry.about.key], []
    marks = _marks(home)
    urls = {mark.record.registry_url for mark in marks}
    urls |= {known_url(home, anchor.registry) for mark in marks for anchor in mark.anchors()}
    for url in sorted(url for url in urls if url and url != home.registry_url):
        try:
            with Connection(home, url) as registry:
                for notice in notices:
                    registry.publish(notice)
                logged_on.append(registry.about.key)
        except (RegistryUnavailable, RegistryMisbehaved, Refused) as problem:
            missed.append(f"{url} does not have it ({problem.cause}); `modeldeed key announce` tries again")
    return Change(key, tuple(logged_on), (*missed, *notes))
