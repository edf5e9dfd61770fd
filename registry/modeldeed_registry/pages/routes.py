"""The pages' addresses, and what each one reads."""

from collections.abc import Callable, Sequence
from functools import partial, wraps

from flask import Blueprint, Flask, redirect, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from modeldeed_protocol.encoding import Key
from modeldeed_protocol.errors import Invalid, ModeldeedError, NotFound
from modeldeed_protocol.witnessing import WitnessKey
from modeldeed_registry import topics
from modeldeed_registry.api import problems
from modeldeed_registry.api.reads import FOR_EVER
from modeldeed_registry.log import Log
from modeldeed_registry.pages import search
from modeldeed_registry.pages.events import event_at, parent_of
from modeldeed_registry.pages.reader import PAGE_ENTRIES, Reader, Span
from modeldeed_registry.pages.rendering import STYLE, STYLE_VERSION, render, root
from modeldeed_registry.pages.state import state_of

LATEST_ENTRIES = 5

_FOLDERS = ("", "search", "marks", "keys", "cases", "entries")


def add_pages(app: Flask, log: Log, arbiters: Sequence[Key], witnesses: Sequence[WitnessKey]) -> None:
    pages = Blueprint("pages", __name__)

    def add(rule: str, page: Callable[..., Response]) -> None:
        @wraps(page)
        def read(**parameters: str) -> Response:
            with log.reading() as view:
                return page(Reader(view, arbiters), **parameters)

        pages.add_url_rule(rule, view_func=read)

    def home(reader: Reader) -> Response:
        latest = range(reader.view.size)[::-1][:LATEST_ENTRIES]
        return _page(reader, "home", state=state_of(reader.view, witnesses), latest=latest)

    add("/", home)
    add("/search", _search)
    add("/marks/<name>", _mark)
    add("/keys/<name>", _key)
    add("/cases/<name>", _case)
    add("/entries", _entries)
    add("/entries/<name>", _entry)
    pages.add_url_rule("/style.css", view_func=_style)
    for kind in (ModeldeedError, HTTPException):
        pages.register_error_handler(kind, _error)
    for status in (404, 405):
        app.register_error_handler(status, _unrouted)
    app.register_blueprint(pages)


def _search(reader: Reader) -> Response:
    query = request.args.get("q", "")
    found = search.search(reader, query)
    if len(found) == 1:
        return redirect(root() + found[0].path)
    missing = search.missing(query) if query.strip() and not found else ""
    shown = "".join(filter(str.isprintable, query[: search.MAX_QUERY]))
    is_cut = sum(one.kind == "Case" for one in found) == search.MAX_CASES
    return render("search", 404 if missing else 200, query=shown, found=found, missing=missing, is_cut=is_cut)


def _mark(reader: Reader, name: str) -> Response:
    serial = search.as_serial(search.squeezed(name))
    if not (serial and (mark := reader.mark(serial))):
        raise NotFound(
            "this log neither drew nor anchors a mark with that serial", "check it, or ask the registry that drew it"
        )
    title, is_filtered = reader.title(mark), request.args.get("only") == "licences"
    life = [one.position for one in (mark.first, mark.seal) if one]
    life += [tenure.handover for tenure in title.tenures if tenure.handover is not None]
    if is_filtered:
        span = reader.span([topics.licences(key, mark.signed.digest) for key in title.keys], _before(reader))
    else:
        span = reader.span([topics.serial(serial), topics.mentions(serial)], _before(reader), but=life)
    parent = parent_of(reader, mark)
    return _page(
        reader, "mark", mark=mark, title=title, parent=parent, life=sorted(life), span=span, is_filtered=is_filtered
    )


def _key(reader: Reader, name: str) -> Response:
    key = search.squeezed(name)
    if not (search.is_key(key) and reader.party(key).has_page):
        raise NotFound("this log files nothing under that key", "check that you have all 64 of its characters")
    return _page(reader, "key", party=reader.party(key), span=reader.span([topics.activity(key)], _before(reader)))


def _case(reader: Reader, name: str) -> Response:
    case = search.squeezed(name)
    if not (search.is_id(case) and (first := reader.first(topics.case(case)))):
        raise NotFound("this log has no case with that ID", "if you have only its start, search for that")
    span = reader.span([topics.case(case)], _before(reader))
    return _page(reader, "case", case=case, first=first, ruling=reader.ruling(case), span=span)


def _entries(reader: Reader) -> Response:
    positions = range(_before(reader))[::-1]
    return _page(reader, "entries", span=Span(positions[:PAGE_ENTRIES], len(positions) > PAGE_ENTRIES))


def _entry(reader: Reader, name: str) -> Response:
    if not search.is_number(name):
        raise NotFound("this log has no entry with that number", "entries are numbered from 0")
    return _page(reader, "entry", event=event_at(reader, int(name)))


def _style() -> Response:
    # While servers of two versions share a log, one must not answer for the other's stylesheet for ever.
    cache = FOR_EVER if request.args.get("v") == STYLE_VERSION else "no-store"
    return Response(STYLE, headers={"Cache-Control": cache}, mimetype="text/css")


def _page(reader: Reader, template: str, **facts: object) -> Response:
    is_newest = "before" not in request.args
    return render(template, 200, reader=reader, event_at=partial(event_at, reader), is_newest=is_newest, **facts)


def _before(reader: Reader) -> int:
    before = request.args.get("before", str(reader.view.size))
    if not search.is_number(before):
        raise Invalid("`before` must be an entry's number", "leave it out to see the newest entries")
    return min(int(before), reader.view.size)


def _error(error: ModeldeedError | HTTPException) -> Response:
    problem = problems.problem_of(error)
    response = render("error", problem.status, problem=problem)
    if isinstance(error, HTTPException):
        response.headers.extend(header for header in error.get_headers() if header[0] != "Content-Type")
    response.headers["Cache-Control"] = "no-store"
    return response


def _unrouted(error: HTTPException) -> Response:
    return _error(error) if request.path.split("/")[1] in _FOLDERS else problems.respond(error)
