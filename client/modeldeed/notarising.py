"""Putting things on the record: a model's date, a local mark's receipts, and a licence."""

from pathlib import Path

from msgspec.structs import replace

from modeldeed import stored
from modeldeed.dated import Dated
from modeldeed.holding import holder_keys, read_grant, require_title
from modeldeed.home import Home, checked_key
from modeldeed.registries import connect, connect_served
from modeldeed.vault import ANCHORS, Vault
from modeldeed_judge.claims import licensee_commitment
from modeldeed_judge.record import Grant, Stamp
from modeldeed_marks.files import manifest_of_anything
from modeldeed_protocol.encoding import digest, encode
from modeldeed_protocol.errors import BadInput, Refused
from modeldeed_protocol.notices import Anchor, Licence, Timestamp
from modeldeed_protocol.receipts import Notarised
from modeldeed_protocol.statements import serial_for
from modeldeed_protocol.titles import History

STAMPS = "stamps"


def timestamp(model: stored.PathLike, *, output: stored.PathLike | None = None, home: Home | None = None) -> Dated:
    """Date any model file or folder by a salted digest. The same files again get the first date back.

    The proof stays in your home, and is copied to `output`. Whoever holds it can show that you signed for the model.
    """
    home, target = home or Home(), stored.destination(output, model) if output else None
    manifest = manifest_of_anything(Path(model))
    with connect(home) as registry, home.lock(STAMPS):
        name = f"{digest(encode(manifest))[:32]}-{digest(registry.about.key.encode())[:16]}.json"
        path, salt = home.path / STAMPS / name, stored.new_salt()
        stamp = stored.read_if_present(path, Stamp)
        if stamp is None:
            stamp = Stamp(registry.publish(home.keys().sign(Timestamp(manifest.commitment(salt)))), salt, manifest)
            stored.write(path, stamp)
        notes = [] if registry.url else ["this is only your local registry, so the date proves nothing to others"]
    if target:
        stored.write(target, stamp)
    return Dated.of(stamp.timestamp, target or path, *notes)


def anchor(name: str, *, home: Home | None = None) -> Dated:
    """Log a sealed mark's receipts on the registry that the home names. That dates it from now on, and no more."""
    mark = Vault(home).open(name)
    notice = Anchor(mark.logged_statement, mark.logged_seal)
    with connect_served(mark.home, "an anchor") as registry:
        if registry.about.key == mark.statement.registry:
            raise BadInput(f"the mark {name!r} was drawn on this registry", "name another one to anchor it on")
        path = mark.folder / ANCHORS / f"{digest(registry.about.key.encode())[:32]}.json"
        logged = stored.read_if_present(path, Notarised) or registry.publish(mark.home.keys().sign(notice))
    stored.write(path, logged)
    return Dated.of(logged, None, f"its draw is no more trusted than before, so a case needs {mark.threshold} bits")


def licence(name: str, to: str, *, output: stored.PathLike, home: Home | None = None) -> Dated:
    """Let the key `to` hold and build on models that carry your mark. The log does not show who that is."""
    mark, licensee, target = Vault(home).open(name), checked_key(to), stored.destination(output)
    salt = stored.new_salt()
    signed = holder_keys(mark).sign(Licence(mark.drawn.digest, licensee_commitment(salt, licensee)))
    with connect(mark.home) as registry:
        require_title(mark, registry)
        logged = registry.publish(signed)
    stored.write(target, Grant(logged, salt))
    return Dated.of(
        logged, target, f"give this file to the licensee, who runs `modeldeed licence accept {target.name}`"
    )


def accept_licence(path: stored.PathLike, *, home: Home | None = None) -> Dated:
    """Log a licence on your own registry, and add the receipt to its file, so that its grantor cannot disown it."""
    home = home or Home()
    key = home.init()
    grant = read_grant(path, home, key)
    with connect_served(home, "accepting a licence") as registry:
        signed = grant.licence.signed
        logged, history = registry.publish(signed), History(registry.history([signed.signer]), home.trusted.registry)
    mark = signed.open(Licence).mark
    if not history.had_authority(signed.signer, [grant.licence.place(), logged.place()], mark):
        raise Refused(
            f"the key that signed {path} had already given the mark away", "ask its present owner for a licence"
        )
    if logged.registry not in (known.registry for known in (grant.licence, *grant.copies)):
        stored.write(Path(path), replace(grant, copies=(*grant.copies, logged)))
    return Dated.of(
        logged,
        Path(path),
        f"keep this file: it is your answer to a claim on {serial_for(mark).number}, if that key holds the mark",
        "this receipt protects it only before an arbiter who trusts this registry",
    )
