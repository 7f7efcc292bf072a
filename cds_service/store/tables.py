"""The schema.

Results and the audit trail are only ever added to. What changes is work in progress (jobs,
deliveries, beds), access (keys, sessions, used tokens), counts, the index of reports, and a
waveform that is purged. `number` is the order of arrival.
"""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """An instant. SQLite would otherwise drop its time zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


def serial() -> Column[int]:
    # SQLite auto-increments only a column declared INTEGER, which has 64 bits there.
    return Column("number", sa.BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def required(name: str, kind: Any = Text, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def foreign_key(target: str, name: str) -> Column[str]:
    return Column(name, Text, ForeignKey(target), nullable=False)


metadata = sa.MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
    }
)

# --- Patients and their charts ---

patients = Table(
    "patients",
    metadata,
    Column("id", Text, primary_key=True),
    required("site"),
    required("system"),
    required("value"),
    Index("patients_by_value", "site", "value"),
)

# Every alias that a chart has ever had, so that it can be found by its value alone.
identifiers = Table(
    "identifiers",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("site", "value", "system")),
)

charts = Table(
    "charts",
    metadata,
    serial(),
    foreign_key("patients.id", "patient_id"),
    required("chart", sa.JSON),
    required("created_at", UtcDateTime),
    Index("charts_by_patient", "patient_id", "number"),
)

chart_aliases = Table(
    "chart_aliases",
    metadata,
    Column("alias_id", Text, primary_key=True),
    Column("chart", sa.BigInteger, ForeignKey("charts.number"), primary_key=True),
)

# --- ECGs, their jobs, and the analyses and assessments that result ---

ecgs = Table(
    "ecgs",
    metadata,
    serial(),
    required("id", unique=True),
    foreign_key("patients.id", "patient_id"),
    Column("effective", Text),
    required("taken_at", UtcDateTime),
    Column("encounter", Text),
    required("notes", sa.JSON),
    Column("alarm", sa.JSON(none_as_null=True)),
    required("setting", server_default="clinical"),
    required("observation"),  # the blob of the Observation
    required("files", sa.JSON),  # the blob of each uploaded file, by the file's name
    required("created_at", UtcDateTime),
    required("is_backload", sa.Boolean, server_default=sa.false()),  # no webhook announces it
    Column("patient_name", sa.JSON(none_as_null=True)),  # as it came with this ECG
    Column("hl7_order", sa.JSON(none_as_null=True)),
    Index("ecgs_by_patient", "patient_id", "taken_at"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    foreign_key("ecgs.id", "ecg_id"),
    required("state"),
    required("attempts", Integer),
    required("leased_until", UtcDateTime),
    required("unattended", sa.Boolean, server_default=sa.false()),  # nobody waits for the result
    required("created_at", UtcDateTime),
    required("lane", Integer, server_default="2"),  # a `Lane` of domain/jobs.py
    Column("ran_as", Text),  # `StoredJob` explains this column and the next
    Column("same_findings_as", Text),
    Index("jobs_by_ecg", "ecg_id"),
    Index("jobs_by_lane", "state", "lane", "leased_until"),
)

# FHIR's asynchronous requests, which a client polls for their job's result.
promises = Table(
    "promises",
    metadata,
    Column("id", Text, primary_key=True),
    required("agent"),
    foreign_key("jobs.id", "job_id"),
    foreign_key("patients.id", "patient_id"),
    required("created_at", UtcDateTime),
)

analyses = Table(
    "analyses",
    metadata,
    serial(),
    Column("id", Text, ForeignKey("jobs.id"), nullable=False, unique=True),
    foreign_key("ecgs.id", "ecg_id"),
    foreign_key("model_sets.digest", "models"),
    required("code_version"),
    required("result"),  # the rhythm, or an alarm's verdict
    required("urgency", Integer),
    required("finding", sa.JSON),  # the whole Interpretation, or an alarm's Triage
    required("created_at", UtcDateTime),
    Column("review_number", BigInteger),  # of the review that corrected or signed the finding
    Index("analyses_by_ecg", "ecg_id", "number"),
    Index("analyses_by_time", "created_at"),
)

assessments = Table(
    "assessments",
    metadata,
    serial(),
    required("id", unique=True),
    foreign_key("patients.id", "patient_id"),
    foreign_key("analyses.id", "analysis_id"),
    Column("network", Text),  # the blob of the network, if one was used
    required("code_version"),
    required("evidence", sa.JSON),
    Column("risk", sa.JSON(none_as_null=True)),
    required("resource", LargeBinary),  # the RiskAssessment, byte for byte as it was issued
    required("created_at", UtcDateTime),
    # These columns are for search and for lists: see `store.facets`.
    Column("site", Text),
    Column("kind", Text),  # the finding, the qualitative risk and the model set, joined by spaces
    Column("finding", Text),  # the rhythm class, or an alarm's verdict
    Column("alarm", Text),
    Column("suppressed", sa.Boolean),
    Column("encounter", Text),
    Column("occurred_at", UtcDateTime),
    Column("probability", sa.Double),
    Index("assessments_by_kind", "site", "kind", "number", "occurred_at", "probability"),
    Index("assessments_by_date", "site", "kind", "occurred_at", "number", "probability"),
    Index("assessments_by_probability", "site", "kind", "probability", "number", "occurred_at"),
    Index("assessments_by_time", "site", "created_at", "kind", "number"),
    Index("assessments_by_encounter", "encounter"),
    Index("assessments_by_patient", "patient_id", "number"),
    Index("assessments_by_analysis", "analysis_id"),
)

# An index for search by severity, statement and status: see `store.facets`. It is derived from the
# assessments, so the audit trail does not cover it.
assessment_terms = Table(
    "assessment_terms",
    metadata,
    Column("parameter", Text, primary_key=True),
    Column("code", Text, primary_key=True),
    Column("assessment_number", sa.BigInteger, primary_key=True),
    Column("site", Text),  # This column and the next three repeat the assessment's.
    Column("kind", Text),
    Column("occurred_at", UtcDateTime),
    Column("probability", sa.Double),
    Index(
        "assessment_terms_by_date",
        *("parameter", "code", "site", "occurred_at", "assessment_number", "kind", "probability"),
    ),
    Index(
        "assessment_terms_by_probability",
        *("parameter", "code", "site", "probability", "assessment_number", "kind", "occurred_at"),
    ),
    Index("assessment_terms_by_assessment", "assessment_number"),
)

# An assessment that became current again, after a newer one had superseded it.
reissues = Table(
    "reissues",
    metadata,
    serial(),
    required("id", unique=True),  # the assessment's id, a space and the time
    foreign_key("assessments.id", "assessment_id"),
    required("follows", sa.BigInteger),  # the number of the ECG's newest assessment at that time
    required("created_at", UtcDateTime),
    Index("reissues_by_assessment", "assessment_id"),
)

# The state of each ECG's report. It is derived from the ECG's current assessment and its
# withdrawals, so the audit trail does not cover it. `store.reports` keeps it.
reports = Table(
    "reports",
    metadata,
    serial(),
    Column("ecg_id", Text, ForeignKey("ecgs.id"), nullable=False, unique=True),
    required("site"),
    foreign_key("patients.id", "patient_id"),
    required("assessment_id"),
    required("reading"),  # a hash, which tells a new version from a mere change of the chart
    required("status"),
    required("severity"),
    required("version", Integer),
    required("priority", Integer),  # the order of the worklist
    required("review_number", BigInteger),  # 0 until a clinician has reviewed the ECG
    required("is_backload", sa.Boolean),
    required("taken_at", UtcDateTime),
    required("updated_at", UtcDateTime),
    Index("reports_by_priority", "site", "status", "is_backload", "priority", "taken_at", "number"),
    Index("reports_by_update", "site", "status", "updated_at", "number"),
    Index("reports_by_date", "site", "status", "taken_at", "number"),
    Index("reports_by_patient", "patient_id"),
    Index("reports_by_assessment", "assessment_id"),
)

# The worklist's index for its filter by statement: each statement of each preliminary report.
unread_statements = Table(
    "unread_statements",
    metadata,
    Column("number", BigInteger, primary_key=True),  # the report's, like the columns after `code`
    Column("code", Text, primary_key=True),
    required("site"),
    required("is_backload", sa.Boolean),
    required("priority", Integer),
    required("taken_at", UtcDateTime),
    Index(
        "unread_statements_by_priority",
        *("site", "code", "is_backload", "priority", "taken_at", "number"),
    ),
)

# The ECG that each reader has open, and those that they have skipped. Expired rows are deleted.
worklist_visits = Table(
    "worklist_visits",
    metadata,
    Column("site", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("report_number", BigInteger, primary_key=True),
    required("name"),
    required("skipped", sa.Boolean),
    required("until", UtcDateTime),
)

# The urgent findings of each analysis, by which a hook finds the ECGs that need a card.
urgent_findings = Table(
    "urgent_findings",
    metadata,
    Column("patient_id", Text, primary_key=True),
    Column("finding", Text, primary_key=True),
    Column("taken_at", UtcDateTime, primary_key=True),
    Column("analysis_id", Text, ForeignKey("analyses.id"), primary_key=True),
)

# --- The identifiers that senders gave their ECGs, and corrections, withdrawals and merges ---

ecg_labels = Table(
    "ecg_labels",
    metadata,
    Column("ecg_id", Text, ForeignKey("ecgs.id"), primary_key=True),
    Column("label", Text, primary_key=True),  # Observation/ID, system|value, or empty for neither
    Column("revision", Text, primary_key=True),  # the status and version that came with it
    Index("ecg_labels_by_label", "label"),
)

# The messages that correct an ECG, come from an EHR or have a version number.
ecg_versions = Table(
    "ecg_versions",
    metadata,
    serial(),
    required("id", unique=True),
    required("patient_id"),  # no foreign key: a withdrawal can come before its patient
    Column("ecg_id", Text, ForeignKey("ecgs.id")),  # NULL: a withdrawal that matched no ECG
    Column("effective", Text),
    Column("content_hash", Text),
    required("corrects", sa.Boolean),
    required("source", sa.JSON),
    required("created_at", UtcDateTime),
    Index("ecg_versions_by_ecg", "ecg_id"),
    Index("ecg_versions_by_patient", "patient_id", "corrects"),
    Index("ecg_versions_by_content", "content_hash", "corrects"),
)

withdrawals = Table(
    "withdrawals",
    metadata,
    serial(),
    foreign_key("ecgs.id", "ecg_id"),
    Column("reason", Text),  # NULL: the ECG was reinstated
    required("created_at", UtcDateTime),
    Index("withdrawals_by_ecg", "ecg_id", "number"),
)

merges = Table(
    "merges",
    metadata,
    serial(),
    foreign_key("patients.id", "source_id"),
    foreign_key("patients.id", "target_id"),
    required("merged", sa.Boolean),  # false: unmerged
    required("created_at", UtcDateTime),
    Index("merges_by_source", "source_id", "number"),
    Index("merges_by_target", "target_id"),
)

# --- The cards that were issued, and clinicians' feedback on them ---

cards = Table(
    "cards",
    metadata,
    Column("id", Text, primary_key=True),
    foreign_key("patients.id", "patient_id"),
    Column("assessment_id", Text, ForeignKey("assessments.id")),
    required("hook_instance"),
    required("user_id"),
    required("card", LargeBinary),
    required("created_at", UtcDateTime),
    Column("service", Text),
    Column("hook", Text),
    Column("epic_trigger", Text),
    Column("topic", Text),
    Column("indicator", Text),
    Column("matter", Text),  # the key under which a dismissal is remembered
    Column("suggestions", sa.JSON(none_as_null=True)),  # each one's name, by its uuid
    Column("sections", sa.JSON(none_as_null=True)),  # of its own evidence page, if it has one
    Index("cards_by_patient", "patient_id", "created_at"),
    Index("cards_by_user", "user_id", "created_at"),
    Index("cards_by_assessment", "assessment_id"),
    Index("cards_by_date", "created_at", "id"),
)

feedback = Table(
    "feedback",
    metadata,
    serial(),
    required("id", unique=True),
    foreign_key("cards.id", "card_id"),
    foreign_key("patients.id", "patient_id"),
    required("outcome"),
    required("outcome_at", UtcDateTime),
    Column("reason", Text),  # the code of the override reason
    required("accepted", sa.JSON),  # the names of the accepted suggestions
    required("holds_until", UtcDateTime),
    required("sent", LargeBinary),  # the item as it came, with the user's comment
    required("created_at", UtcDateTime),
    Index("feedback_by_patient", "patient_id", "holds_until"),
    Index("feedback_by_card", "card_id"),
)

# --- The audit trail, clinicians' reviews, and the waveforms that were purged ---

audit_seals = Table(
    "audit_seals",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    required("sha256"),
    required("created_at", UtcDateTime),
)

# The entity of such an event is the EHR's user. SQLite uses a partial index only for the same text.
IS_HOOK_CALL = sa.text("action = 'hook'")

audit_events = Table(
    "audit_events",
    metadata,
    serial(),
    required("recorded_at", UtcDateTime),
    required("site"),
    required("agent"),
    required("action"),
    Column("patient_id", Text),
    Column("entity", Text),
    Column("entity_sha256", Text),
    Column("seal", Integer, ForeignKey("audit_seals.number")),
    Column("rows_sha256", Text),  # of the rows that the event stored, taken when it is sealed
    Index("audit_events_by_seal", "seal", "number"),
    Index("audit_events_by_patient", "patient_id", "recorded_at"),
    Index("audit_events_by_action", "site", "action", "recorded_at", "number"),
    Index("audit_events_by_agent", "site", "agent", "action", "recorded_at", "number"),
    Index(
        "audit_events_by_user",
        *("site", "entity", "patient_id"),
        postgresql_where=IS_HOOK_CALL,
        sqlite_where=IS_HOOK_CALL,
    ),
)

# The numbers of assessments, reports, events and cards. `store.counts` explains both tables.
counts = Table(
    "counts",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("tally", "site", "term", "kind")),
    Column("time", UtcDateTime, primary_key=True),  # the start of the month
    Column("probability", Double, primary_key=True),  # the start of the range
    *(required(name, BigInteger) for name in ("total", "first", "last")),
)

count_changes = Table(
    "count_changes", metadata, serial(), *(required(each.name, each.type) for each in counts.c)
)

reviews = Table(
    "reviews",
    metadata,
    serial(),
    required("id", unique=True),
    foreign_key("assessments.id", "assessment_id"),
    foreign_key("ecgs.id", "ecg_id"),
    required("truth"),  # the rhythm class or the verdict that the clinician gave
    Column("comment", Text),
    required("agent"),
    required("created_at", UtcDateTime),
    Index("reviews_by_ecg", "ecg_id", "number"),
)

# The reviews from release 0.2.0 that have yet to correct their ECG's rhythm.
unapplied_reviews = Table(
    "unapplied_reviews",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
)

purges = Table(
    "purges",
    metadata,
    Column("ecg_id", Text, ForeignKey("ecgs.id"), primary_key=True),
    foreign_key("jobs.id", "job_id"),  # the ECG's last job; a purged ECG gets no more
    required("created_at", UtcDateTime),
)

# --- Blobs, model sets, and the models and networks that each site has activated ---

blobs = Table(
    "blobs",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    required("data", LargeBinary),
)

# A temporary claim that keeps an unreferenced blob from being deleted.
blob_holds = Table(
    "blob_holds",
    metadata,
    Column("holder", Text, primary_key=True),
    Column("sha256", Text, primary_key=True),
    required("held_until", UtcDateTime),
)

model_sets = Table(
    "model_sets",
    metadata,
    Column("digest", Text, primary_key=True),
    required("files", sa.JSON),  # each file's blob, by the file's name
)

activations = Table(
    "activations",
    metadata,
    serial(),
    required("site"),
    required("kind"),
    Column("digest", Text),  # a model set or a blob; null for what the package ships
    required("earlier", sa.JSON),  # the digests that rolling back returns to, the next one last
    required("note"),
    required("agent"),
    required("created_at", UtcDateTime),
    Index("activations_by_site", "site", "kind", "number"),
)

# --- ICU units: their settings, their beds, and the alarms that their monitors have sent ---

unit_settings = Table(
    "unit_settings",
    metadata,
    serial(),
    required("site"),
    required("unit"),
    required("alarm"),
    required("limits", sa.JSON),
    required("suppress", sa.Boolean),
    Column("deadline_s", sa.Float),
    required("created_at", UtcDateTime),
    Index("unit_settings_by_unit", "site", "unit", "alarm", "number"),
)

beds = Table(
    "beds",
    metadata,
    Column("site", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("unit", Text),
    Column("patient", sa.JSON(none_as_null=True)),
    required("heard_at", UtcDateTime),
    required("channels", sa.JSON),
    Column("patient_name", sa.JSON(none_as_null=True)),
)

listeners = Table(
    "listeners",
    metadata,
    Column("site", Text, primary_key=True),
    required("heard_at", UtcDateTime),
)

monitor_alarms = Table(
    "monitor_alarms",
    metadata,
    serial(),
    required("id", unique=True),
    required("site"),
    foreign_key("patients.id", "patient_id"),
    required("alarm", sa.JSON),
    required("effective"),
    required("received_at", UtcDateTime),
    required("due_at", UtcDateTime),
    Column("ecg_id", Text, ForeignKey("ecgs.id")),  # set once, when the wait for waveforms ends
    Column("bed", Text),
    Index("monitor_alarms_by_site", "site", "number"),
    Index("monitor_alarms_by_bed", "site", "bed", "received_at"),
    Index("monitor_alarms_by_patient", "patient_id", "received_at"),
    Index("monitor_alarms_by_ecg", "ecg_id", "due_at"),
)

# The index behind a unit's report and its sample for review: the first verdict on each message of
# an alarm. `store.unit_alarms` explains the columns. The audit trail does not cover it.
unit_alarms = Table(
    "unit_alarms",
    metadata,
    Column("ecg_id", Text, primary_key=True),
    required("assessment_id"),
    required("site"),
    required("unit"),
    Column("bed", Text),
    required("patient_id"),
    required("alarm"),
    Column("alarm_id", Text),
    required("is_follow_up", sa.Boolean),
    required("sounded_at", UtcDateTime),
    required("verdict"),
    Column("objection", Text),
    required("was_allowed", sa.Boolean),
    required("noisy_leads", sa.JSON),
    Column("draw", Double),
    required("is_answered", sa.Boolean, server_default=sa.false()),
    Column("opened_by", Text),
    Column("open_until", UtcDateTime),
    Index("unit_alarms_by_time", "site", "unit", "sounded_at", "is_follow_up"),
    Index("unit_alarms_by_draw", "site", "unit", "is_answered", "draw", "sounded_at"),
)

# The assessments from earlier releases that `unit_alarms` has yet to take in.
unindexed_alarms = Table(
    "unindexed_alarms",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
)

# Each day, in the site's time zone, on which a bed's monitor sent waveforms.
bed_days = Table(
    "bed_days",
    metadata,
    Column("site", Text, primary_key=True),
    Column("unit", Text, primary_key=True),
    Column("day", sa.Date, primary_key=True),
    Column("bed", Text, primary_key=True),
)

# A monitor's report that an alarm is over. It is kept only while a verdict may still be sent.
alarm_ends = Table(
    "alarm_ends",
    metadata,
    Column("id", Text, primary_key=True),
    Column("received_at", UtcDateTime, primary_key=True),
    required("state"),
)

# --- The hospital's ADT feed: its events, and the stays in beds that follow from them ---

adt_events = Table(
    "adt_events",
    metadata,
    serial(),
    required("id", unique=True),
    required("site"),
    foreign_key("patients.id", "patient_id"),
    required("kind"),  # `domain.adt.AdtEvent` explains this column and the next six
    required("visit"),
    Column("location", sa.JSON(none_as_null=True)),
    required("stated", sa.JSON),
    required("occurred_at", UtcDateTime),
    required("recorded_at", UtcDateTime),
    required("sent_at", UtcDateTime),
    required("received_at", UtcDateTime),
    Index("adt_events_by_patient", "patient_id"),
)

# A person's stays are derived from their ADT events, and are replaced whenever another one comes.
stays = Table(
    "stays",
    metadata,
    serial(),
    required("site"),
    foreign_key("patients.id", "patient_id"),
    required("unit"),  # `domain.adt.Location` explains this column and the next two
    required("bed"),
    required("facility"),
    required("began_at", UtcDateTime),
    Column("ended_at", UtcDateTime),
    required("received_at", UtcDateTime),  # when the event that began it came
    Index("stays_by_bed", "site", "bed", "began_at"),
    Index("stays_by_end", "site", "ended_at"),
    Index("stays_by_patient", "patient_id"),
)

# --- Each site's webhooks and destinations of reports, and the outbox of their deliveries ---

webhooks = Table(
    "webhooks",
    metadata,
    serial(),
    required("site"),
    required("name"),
    required("url"),
    required("secret"),
    required("events", sa.JSON),  # empty: the webhook was removed
    required("created_at", UtcDateTime),
    Column("ehr", sa.JSON(none_as_null=True)),  # set for a destination of reports
    Index("webhooks_by_site", "site", "name", "number"),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Text, primary_key=True),
    required("site"),
    required("webhook"),
    required("event"),
    foreign_key("patients.id", "patient_id"),
    foreign_key("ecgs.id", "ecg_id"),
    required("body", LargeBinary),
    required("state"),
    required("attempts", Integer),
    Column("outcome", Text),  # of the last attempt
    required("due_at", UtcDateTime),
    required("expires_at", UtcDateTime),
    required("created_at", UtcDateTime),
    Column("lease", Text),  # `store.webhooks.Delivery` explains this column and the next two
    required("revision", Integer, server_default="1"),
    Column("sent", sa.JSON(none_as_null=True)),
    Index("deliveries_by_state", "state", "due_at"),
    Index("deliveries_by_ecg", "ecg_id"),
)

# --- Credentials: API keys, registered EHRs, used tokens and console sessions ---

api_keys = Table(
    "api_keys",
    metadata,
    Column("sha256", Text, primary_key=True),
    required("site"),
    required("name"),
    Column("scopes", sa.JSON(none_as_null=True)),  # NULL: every scope
    required("created_at", UtcDateTime),
    Column("revoked_at", UtcDateTime),
    sa.UniqueConstraint("site", "name"),
)

ehr_settings = Table(
    "ehr_settings",
    metadata,
    serial(),
    required("site"),
    required("name"),
    Column("ehr", sa.JSON(none_as_null=True)),  # NULL: removed
    required("created_at", UtcDateTime),
)

# Guards against the reuse of a JWT. A row is deleted once its token has expired.
used_tokens = Table(
    "used_tokens",
    metadata,
    Column("id", Text, primary_key=True),
    required("keep_until", UtcDateTime),
)

# One row, made with the database, so that every process and host signs with the same secret.
signing_keys = Table("signing_keys", metadata, Column("secret", Text, primary_key=True))

# The private keys with which the service authenticates to the FHIR servers that it delivers to.
client_keys = Table(
    "client_keys", metadata, Column("algorithm", Text, primary_key=True), required("jwk", sa.JSON)
)

# A row is deleted when its session ends. The audit trail has the sign-ins.
console_sessions = Table(
    "console_sessions",
    metadata,
    Column("sha256", Text, primary_key=True),
    required("site"),
    required("agent"),
    required("name"),
    Column("scopes", sa.JSON(none_as_null=True)),  # NULL: every scope
    required("created_at", UtcDateTime),
    required("seen_at", UtcDateTime),
)
