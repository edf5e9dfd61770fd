"""Hearing a suspect that is an endpoint. Each probe is asked once, so no later hearing can get another answer."""

import functools
from pathlib import Path

import numpy as np

from modeldeed import stored
from modeldeed.docket import LiveCase
from modeldeed_judge.claims import Admitted
from modeldeed_judge.hearing import Respond
from modeldeed_judge.record import Response, Setup
from modeldeed_judge.suspect import FrozenSuspect
from modeldeed_marks.endpoints import Endpoint, Unavailable, is_endpoint
from modeldeed_marks.endpoints.decoys import ask_among, decoys_like
from modeldeed_marks.endpoints.description import is_url
from modeldeed_marks.probes import Array
from modeldeed_marks.suspects import Calling, SuspectFailed
from modeldeed_protocol.encoding import Message, digest, encode, frame
from modeldeed_protocol.errors import BadInput, ModeldeedError, Refused
from modeldeed_protocol.steps import Serve
from modeldeed_registry import durable

ADDRESS = "address.txt"
DESCRIPTION = "description.json"


class Heard(Message, frozen=True, tag="modeldeed/heard/v1"):
    response: Response


class HeardScores(Message, frozen=True, tag="modeldeed/heard-scores/v1"):
    scores: bytes | None
    """For a batch of carriers, as little-endian doubles. None if the endpoint failed on it."""


def keep_endpoint(source: stored.PathLike | None, address: str, folder: Path) -> Endpoint:
    """Only ever what the arbiter typed: a claimant's description could smuggle the mark in, or name any host."""
    if source is None or not is_endpoint(source):
        raise BadInput(
            f"the claim is about the endpoint {address}",
            "if you are content to query it, pass its URL or your own description of it as --suspect,"
            " and its URL as --release if it is the respondent's own",
        )
    if is_url(source):
        durable.write(folder / ADDRESS, str(source).encode())
    else:
        durable.write(folder / DESCRIPTION, Path(source).read_bytes())
    if (endpoint := kept_endpoint(folder)).address != address:
        raise BadInput(f"the claim is about {address}, not {endpoint.address}", "check the address")
    return endpoint


def holds_files(folder: Path) -> bool:
    return folder.exists() and not any((folder / name).exists() for name in (ADDRESS, DESCRIPTION))


def kept_endpoint(folder: Path) -> Endpoint:
    """The claimant named the host, so it gets no credential but those that the arbiter wrote down for it.

    Inputs go singly. A larger request is halved if it is refused, so whoever could load the server would cut them.
    """
    source = folder / DESCRIPTION if (folder / DESCRIPTION).exists() else (folder / ADDRESS).read_text()
    return Endpoint(source, batch=1, may_borrow_token=False)


class AskedEndpoint:
    def __init__(self, live: LiveCase, folder: Path, mark: Admitted, setup: Setup, opened: list[Array]) -> None:
        self._live, self._folder, self._mark, self._setup, self._opened = live, folder, mark, setup, opened
        self._dice = np.random.default_rng()

    def each_way(self) -> dict[int, Respond]:
        return {place: functools.partial(self._respond, calling) for place, calling in enumerate(self._setup.callings)}

    def _respond(self, calling: Calling, probe: Array) -> Response:
        path = self._live.folder / "heard" / f"{digest(frame(encode(calling), probe.tobytes()))}.json"
        if (heard := stored.read_if_present(path, Heard)) is None:
            heard = Heard(self._ask(calling, probe) if self._suspect else "failed")
            stored.write(path, heard)
        return heard.response

    def _ask(self, calling: Calling, probe: Array) -> Response:
        assert self._suspect
        respond, decoy = self._suspect.called(calling).respond, self._decoys[[self._dice.integers(len(self._decoys))]]
        return ask_among(lambda inputs: [*map(respond, inputs)], probe[None], decoy, self._dice)[0]

    @functools.cached_property
    def _decoys(self) -> Array:
        return np.concatenate([decoys_like(np.stack(self._opened), self._dice) for _ in range(4)])

    @functools.cached_property
    def _suspect(self) -> FrozenSuspect | None:
        """It must answer a decoy first. No probe has gone yet, so waiting hides no miss."""
        statement, endpoint = self._mark.statement, kept_endpoint(self._folder)
        try:
            suspect = FrozenSuspect(endpoint, statement.task, self._mark.holding.names, self._setup)
            suspect.require_running(self._decoys[0])
        except Exception as error:
            # A respondent who has been served could stall the case this way, with an error of their choosing.
            if self._live.case.first(Serve):
                return None
            cause = error.cause if isinstance(error, ModeldeedError) else "the endpoint's reply cannot be read"
            raise Refused(f"no probe was sent, since {cause}", "hear the case again later, or dismiss it") from error
        return suspect


class AskedCarriers:
    """Carriers look like ordinary inputs and show no answer, so they go with no decoys."""

    def __init__(self, live: LiveCase, folder: Path, mark: Admitted, setup: Setup) -> None:
        self._live, self._folder, self._mark, self._setup = live, folder, mark, setup

    def scores(self, calling: Calling, batch: Array) -> Array:
        question = frame(self._mark.drawn.digest.encode(), encode(calling), batch.tobytes())
        path = self._live.folder / "heard" / f"scores-{digest(question)}.json"
        if (heard := stored.read_if_present(path, HeardScores)) is None:
            stored.write(path, heard := HeardScores(self._ask(calling, batch)))
        if heard.scores is None:
            raise SuspectFailed("the endpoint failed on the carriers", "its first response stands")
        return np.frombuffer(heard.scores, "<f8").reshape(len(batch), -1)

    def _ask(self, calling: Calling, batch: Array) -> bytes | None:
        try:
            return self._suspect.scores(calling, batch).astype("<f8").tobytes()
        except Exception as error:
            outage = next((one for one in (error, error.__cause__) if isinstance(one, Unavailable)), None)
            # Every batch has to be answered, so waiting hides no miss. Once served, a respondent could stall with it.
            if outage and not self._live.case.first(Serve):
                hint = "hear the case again later, which carries on from here, or dismiss it"
                raise Refused(f"not all the carriers were sent, since {outage.cause}", hint) from error
            return None

    @functools.cached_property
    def _suspect(self) -> FrozenSuspect:
        endpoint = kept_endpoint(self._folder)
        return FrozenSuspect(endpoint, self._mark.statement.task, self._mark.holding.names, self._setup)
