"""Installs the pages in the app, with their session cookie and their templates' helpers."""

import threading

from flask import Blueprint, Flask, Response

from cds_service import narrative
from cds_service.domain.scopes import Scope
from cds_service.settings import Settings
from cds_service.web import (
    access,
    card_evidence,
    dashboards,
    evidence,
    report_pdf,
    search,
    units,
    upload,
    words,
    worklist,
)
from cds_service.web.rendering import STATIC_PATH, demographics, href, see_other

MAX_CONCURRENT_DRAWINGS = 2
MAX_CONCURRENT_PROVIDER_CALLS = 8

blueprint = Blueprint(
    "web",
    __name__,
    template_folder="templates",
    static_folder="static",
    static_url_path=STATIC_PATH.rstrip("/"),
)
for module in access, card_evidence, evidence, report_pdf, search, units, upload, worklist:
    blueprint.register_blueprint(module.blueprint)
blueprint.register_blueprint(dashboards.board_blueprint)
blueprint.register_blueprint(dashboards.report_blueprint)
blueprint.register_blueprint(dashboards.models_blueprint)


@blueprint.get("/")
def home() -> Response:
    return see_other(href("search.assessments"))


def install(app: Flask, settings: Settings) -> None:
    app.register_blueprint(blueprint)
    app.session_interface = access.SessionCookie(app.extensions["service"])
    app.extensions["drawing_slots"] = threading.Semaphore(MAX_CONCURRENT_DRAWINGS)
    app.extensions["provider_slots"] = threading.Semaphore(MAX_CONCURRENT_PROVIDER_CALLS)
    if settings.oidc_issuer:
        from cds_service.web.oidc import Provider

        app.extensions["provider"] = Provider(app, settings)

    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(
        href=href,
        demographics=demographics,
        form_token=access.form_token,
        narrative=narrative,
        words=words,
        Scope=Scope,
    )
    app.jinja_env.filters.update(
        duration=narrative.duration,
        factor=narrative.factor,
        fine_percent=narrative.fine_percent,
        percent=narrative.percent,
    )
