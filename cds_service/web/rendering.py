"""What all pages share: headers, links, local time, names, error pages and a query's filters."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode, urlsplit
from zoneinfo import ZoneInfo

from flask import Response, current_app, g, render_template, request, url_for

from cds_service.domain.dates import in_zone, read_day
from cds_service.domain.demographics import Demographics
from cds_service.domain.errors import RequestError
from cds_service.domain.patients import Patient
from cds_service.http.middleware import slot
from cds_service.store.paging import Interval
from cds_service.usecases import pages
from cds_service.usecases.context import AppContext

STATIC_PATH = "/console/static/"
WAIT_TO_DRAW_S = 10

_NOT_STORED = "Your sign-in had ended, so nothing was stored. Sign in, and send the form again."
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self';"
    " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def is_page() -> bool:
    """Say whether the request is for a page, as opposed to the API."""
    return is_page_path(request.path)


def is_page_path(path: str) -> bool:
    return path == "/" or path.split("/")[1] in ("console", "evidence")


def protect(response: Response) -> None:
    """Add the security headers of a page."""
    response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
    response.headers["Referrer-Policy"] = "no-referrer"
    response.headers["X-Frame-Options"] = "DENY"
    response.headers["X-Robots-Tag"] = "noindex"
    if request.endpoint == "web.static":
        response.headers["Cache-Control"] = "no-cache"


def page(template: str, status: int = 200, /, **context: Any) -> Response:
    return Response(render_template(template, **context), status)


@contextmanager
def drawing_slot() -> Iterator[None]:
    """Limit how many pages draw traces at once, so that alarms keep their threads and CPU time."""
    busy = "Too many pages are being drawn. Try again in a moment"
    with slot("slow_slots", busy), slot("drawing_slots", busy, WAIT_TO_DRAW_S):
        yield


def site_zone() -> ZoneInfo | None:
    """Return the time zone of the user's site. None stands for the machine's."""
    app: AppContext = current_app.extensions["service"]
    return app.settings.time_zone_of(g.caller.site)


def demographics(patient: Patient) -> Demographics:
    """Return a patient's name and record number, which a request looks up once."""
    return look_up([patient])[patient]


def look_up(shown: Iterable[Patient]) -> dict[Patient, Demographics]:
    """Look up the patients of a list together, and return all whom the request knows."""
    known: dict[Patient, Demographics] = g.setdefault("demographics", {})
    if missing := set(shown) - known.keys():
        known |= pages.demographics_of(current_app.extensions["service"], missing)
    return known


def href(endpoint: str, **arguments: Any) -> str:
    """Return a page's path as the browser knows it. Arguments that are None are left out."""
    return public_path(url_for(f"web.{endpoint}", **arguments))


def public_path(path: str) -> str:
    """Add the public address's path prefix, under which a proxy may serve us."""
    app: AppContext = current_app.extensions["service"]
    return urlsplit(app.settings.public_url or "").path + path


def see_other(path: str) -> Response:
    return Response(status=303, headers={"Location": path})


def refusal(status: int, cause: str) -> Response:
    """Render an error page. For 401 that is the sign-in page, which then leads back here."""
    form_page = _form_page()
    if status == 401 and form_page:
        return sign_in_page(401, form_page, _NOT_STORED)
    if status == 401:
        is_view = request.method == "GET" and request.endpoint
        return sign_in_page(401, request.full_path.rstrip("?") if is_view else None)
    back = form_page and public_path(form_page)
    return page("refusal.html", status, title=HTTPStatus(status).phrase, cause=cause, back=back)


def _form_page() -> str | None:
    """Return the page that a form came from, which has the form's address or the one above it."""
    if request.method != "POST" or request.blueprint in (None, "web.sign_in"):
        return None
    routes = current_app.url_map.bind("")
    path = request.path if routes.test(request.path, "GET") else request.path.rpartition("/")[0]
    return f"{path}?{urlencode(request.args)}".rstrip("?")


def sign_in_page(status: int, destination: str | None, fault: str | None = None) -> Response:
    has_provider = "provider" in current_app.extensions
    return page(
        "sign_in.html", status, destination=destination, fault=fault, has_provider=has_provider
    )


# Filters. An empty value means no filter, and an invalid one is refused.


def refused_filter(error: RequestError) -> str:
    """Word the refusal of a filter, to be shown above its form. Any other error is raised again."""
    if error.element not in request.args:
        raise error
    return f"{str(error.element).capitalize()}: {error.cause}."


def refuse_unknown_filters(*names: str) -> None:
    """Refuse a query that has any filter but these."""
    if unknown := sorted(request.args.keys() - set(names)):
        raise RequestError(f"Unknown filter {unknown[0][:40]!r}. Known: {', '.join(names)}")


def text_filter(name: str) -> str | None:
    value = request.args.get(name, "").strip()
    if not value.isprintable() or len(value) > 1000:
        raise RequestError("must be a short text", name)
    return value or None


def choice_filter(name: str, choices: Collection[str]) -> str | None:
    if (value := text_filter(name)) and value not in choices:
        raise RequestError(f"must be one of {', '.join(choices)}", name)
    return value


def percentage_filter(name: str) -> float | None:
    if (value := text_filter(name)) is None:
        return None
    if not (value.replace(".", "", 1).isdecimal() and float(value) <= 100):
        raise RequestError("must be a percentage from 0 to 100", name)
    return float(value)


def day_filter(name: str) -> date | None:
    return read_day(text_filter(name), name)


def whole_days(first: date | None, last: date | None) -> Interval[datetime]:
    """Return whole days in UTC, the last one included."""
    if first and last and last < first:
        raise RequestError("must not be before From", "to")
    start, end = (datetime.combine(edge, time(), UTC) if edge else None for edge in (first, last))
    return Interval(start, end and end + timedelta(1))


def local_days(first: date | None, last: date | None) -> list[Interval[datetime]]:
    """Return whole days in the site's time zone, the last one included.

    An ECG that has a date and no time is stored at midnight UTC, which west of Greenwich is in the
    day before. That instant is therefore moved to the day of its date.
    """
    in_utc, tick = whole_days(first, last), timedelta(microseconds=1)
    start, end = (
        edge and in_zone(edge.replace(tzinfo=None), site_zone()).astimezone(UTC)
        for edge in (in_utc.start, in_utc.end)
    )
    days = [Interval(start, end)]
    if end and in_utc.end and end > in_utc.end:
        days = [Interval(start, in_utc.end), Interval(in_utc.end + tick, end)]
    if start and in_utc.start and start > in_utc.start:
        days.append(Interval(in_utc.start, in_utc.start + tick))
    return days
