"""The operation by which a client confirms that it held an alarm back."""

from uuid import UUID

from flask import Blueprint, Response

from cds_service.domain.scopes import Scope
from cds_service.fhir.resources import information
from cds_service.http.auth import requires
from cds_service.http.documentation import Operation, documented
from cds_service.rest.description import OPERATIONS
from cds_service.rest.responses import fhir_response
from cds_service.usecases import verdicts
from cds_service.usecases.callers import RequestContext

blueprint = Blueprint("alarms", __name__)


@blueprint.post("/RiskAssessment/<uuid:resource_id>/$confirm-suppression")
@documented(Operation(OPERATIONS["confirm-suppression"].description, {200: "OperationOutcome"}))
@requires(Scope.ALARMS)
def confirm_suppression(ctx: RequestContext, resource_id: UUID) -> Response:
    verdicts.confirm_suppression(ctx.app.database, ctx.agent, ctx.site, str(resource_id))
    return fhir_response(information("The alarm is recorded as held back"))
