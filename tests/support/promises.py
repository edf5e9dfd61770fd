"""What a registry has promised its clients, and whether it kept it: no entry lost, and no second history."""

import tempfile
from dataclasses import dataclass

import httpx

import modeldeed
from modeldeed_protocol import merkle
from modeldeed_protocol.checkpoints import Checkpoint, LogKey
from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.receipts import Receipt
from modeldeed_protocol.tiles import tiles_between, unpack_bundle
from modeldeed_protocol.wire import MAX_BATCH_MESSAGES, About, Batch, BatchResults, Posting
from support import messages

# Plain HTTP meets no certificate. Servers come and go, so no connection is kept.
HTTP = httpx.Client(verify=False, timeout=60, limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))


@dataclass(frozen=True)
class Reckoning:
    acknowledged: int
    checkpoints: int
    entries: int
    lost: list[int]
    """The indexes of receipts whose entry is not there, or does not come back when its message is sent again."""
    forked: list[int]
    """The sizes of checkpoints that the final tree does not start with."""
    audit_failure: str | None

    @property
    def holds(self):
        return not (self.lost or self.forked or self.audit_failure)


class Promises:
    """A client that forgets nothing. Threads can share it."""

    def __init__(self, key):
        self.key, self.receipts, self.checkpoints = LogKey.parse(str(key)), [], set()

    def statement(self):
        return messages.statement(self.key)

    def keep(self, body, receipt):
        """The body is a signed message, or the posting of a step."""
        receipt.verify(self.key, body.step if isinstance(body, Posting) else body)
        self.receipts.append((body, receipt))
        self.checkpoints.add(receipt.checkpoint)

    def post(self, url, body=None, path="/v1/statements", headers=None):
        body = body or self.statement()
        response = HTTP.post(url + path, content=encode(body), headers=headers)
        if response.status_code == 200 and isinstance(body, Batch):
            for signed, result in zip(body.messages, decode(response.content, BatchResults).results, strict=True):
                if result.receipt:
                    self.keep(signed, result.receipt)
        elif response.status_code == 200:
            self.keep(body, decode(response.content, Receipt))
        return response

    def grow(self, url, count):
        for start in range(0, count, MAX_BATCH_MESSAGES):
            batch = Batch(tuple(self.statement() for _ in range(min(MAX_BATCH_MESSAGES, count - start))))
            results = self.post(url, batch, "/v1/batch").raise_for_status().json()["results"]
            assert all("receipt" in result for result in results), results

    def look(self, url):
        """Keep the checkpoints that a server shows, and give the statuses that it answered with."""
        note, about = HTTP.get(f"{url}/checkpoint"), HTTP.get(f"{url}/v1/about")
        if note.status_code == 200:
            self.checkpoints.add(note.text)
        if about.status_code == 200:
            self.checkpoints.add(decode(about.content, About).checkpoint)
        return {note.status_code, about.status_code}

    def reckon(self, url):
        final = decode(_get(f"{url}/v1/about"), About).checkpoint
        size = Checkpoint.open(final, self.key).size
        bundles = ((_get(f"{url}/tile/entries/{tile.address}"), tile.width) for tile in tiles_between(0, 0, size))
        entries = [entry for bundle in bundles for entry in unpack_bundle(*bundle)]
        # From the entries alone, and so from none of the hashes that the registry stores.
        subtrees = merkle.in_memory([merkle.leaf_hash(entry) for entry in entries])
        signed = {Checkpoint.open(note, self.key) for note in {*self.checkpoints, final}}
        forked = [one.size for one in signed if one.size > size or merkle.root(one.size, subtrees) != one.root]
        with tempfile.TemporaryDirectory() as folder:
            audit = modeldeed.audit_log(url, home=modeldeed.Home(folder))
        lost = [
            receipt.index
            for receipt, again in self._sent_again(url)
            if entries[receipt.index : receipt.index + 1] != [bytes(receipt.entry)]
            or not again
            or (again.index, bytes(again.entry)) != (receipt.index, bytes(receipt.entry))
        ]
        failure = None if audit.holds and audit.verified >= size else audit.reason
        return Reckoning(len(self.receipts), len(signed), size, sorted(lost), sorted(forked), failure)

    def require_kept(self, url):
        reckoning = self.reckon(url)
        assert reckoning.acknowledged, "nothing was promised, so nothing was tested"
        assert reckoning.holds, reckoning
        return reckoning

    def _sent_again(self, url):
        for body, receipt in self.receipts:
            if isinstance(body, Posting):
                response = HTTP.post(f"{url}/v1/steps", content=encode(body))
                yield receipt, decode(response.content, Receipt) if response.status_code == 200 else None
        public = [pair for pair in self.receipts if not isinstance(pair[0], Posting)]
        for start in range(0, len(public), MAX_BATCH_MESSAGES):
            bodies, receipts = zip(*public[start : start + MAX_BATCH_MESSAGES], strict=True)
            response = HTTP.post(f"{url}/v1/batch", content=encode(Batch(bodies))).raise_for_status()
            again = (result.receipt for result in decode(response.content, BatchResults).results)
            yield from zip(receipts, again, strict=True)


def _get(url):
    return HTTP.get(url).raise_for_status().content
