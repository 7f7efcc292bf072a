"""Counts of reports, events and cards, and indexes to search assessments by term and by status."""

from itertools import pairwise
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"

INSTANT = sa.DateTime(timezone=True)
STEPS = (-1, 0, 0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 35, 50, 65, 80, 90, 95, 98, 99, 99.5, 100)
MONTH = {
    "postgresql": "date_trunc('month', time, 'UTC')",
    "sqlite": "substr(time, 1, 8) || '01 00:00:00.000000'",
}
# What an unsealed event stored is counted when that event is sealed.
UNSEALED = "(SELECT entity FROM audit_events WHERE seal IS NULL AND action = '{}')"
SEALED_ASSESSMENTS = f"""
    (SELECT * FROM assessments WHERE 'RiskAssessment/' || id NOT IN {UNSEALED.format("assess")}) a
"""
ENTRIES = f"""
    SELECT 'assessment' AS tally, site, '' AS term, kind, occurred_at AS time, probability,
        1 AS weight, number
    FROM {SEALED_ASSESSMENTS}
    UNION ALL SELECT 'assessment issued', site, '', kind, created_at, 0, 1, number
    FROM {SEALED_ASSESSMENTS}
    UNION ALL SELECT 'assessment ' || parameter, a.site, code, a.kind, a.occurred_at,
        a.probability, 1, number
    FROM {SEALED_ASSESSMENTS} JOIN assessment_terms ON assessment_number = number
    WHERE parameter IN ('severity', 'statement')
    UNION ALL SELECT 'event', site, agent, action, recorded_at, 0, 1, 0
    FROM audit_events WHERE seal IS NOT NULL
    UNION ALL SELECT 'card', site, coalesce(indicator, ''), coalesce(topic, ''), created_at, 0, 1, 0
    FROM cards JOIN patients ON patients.id = patient_id
    WHERE 'Card/' || cards.id NOT IN {UNSEALED.format("card")}
    UNION ALL SELECT 'report', site, '', status, taken_at, 0, 1, 0 FROM reports
    UNION ALL SELECT 'report updated', site, '', status, updated_at, 0, 1, 0 FROM reports
    UNION ALL SELECT 'report conclusion', r.site, code, status, taken_at, 0,
        CASE parameter WHEN 'not-snomed' THEN -1 ELSE 1 END, 0
    FROM reports r JOIN assessments a ON a.id = assessment_id
    JOIN assessment_terms ON assessment_number = a.number
    WHERE parameter IN ('statement', 'snomed', 'not-snomed')
"""


def upgrade() -> None:
    _widen_indexes()
    _mark_reassessed()
    _count_records()


def _widen_indexes() -> None:
    op.drop_index("assessments_by_time", "assessments")
    op.create_index("assessments_by_time", "assessments", ["site", "created_at", "kind", "number"])
    repeated: dict[str, Any] = {"site": sa.Text, "kind": sa.Text}
    repeated |= {"occurred_at": INSTANT, "probability": sa.Double}
    for name, kind in repeated.items():
        op.add_column("assessment_terms", sa.Column(name, kind))
    names = ", ".join(repeated)
    op.execute(
        f"UPDATE assessment_terms SET ({names}) ="
        f" (SELECT {names} FROM assessments WHERE number = assessment_number)"
    )
    for name, (first, last) in {
        "assessment_terms_by_date": ("occurred_at", "probability"),
        "assessment_terms_by_probability": ("probability", "occurred_at"),
    }.items():
        columns = ["parameter", "code", "site", first, "assessment_number", "kind", last]
        op.create_index(name, "assessment_terms", columns)
    op.create_index("assessment_terms_by_assessment", "assessment_terms", ["assessment_number"])


def _mark_reassessed() -> None:
    """Give the terms of their history to the assessments of each ECG that has several."""
    op.execute("""
        INSERT INTO assessment_terms
        SELECT 'history', code, number, site, kind, occurred_at, probability
        FROM (
            SELECT a.number, a.site, a.kind, a.occurred_at, a.probability,
                a.patient_id != e.patient_id AS is_for_other,
                count(*) OVER (PARTITION BY e.number) AS of_ecg
            FROM assessments a JOIN analyses n ON n.id = a.analysis_id
            JOIN ecgs e ON e.id = n.ecg_id
        ) counted, (SELECT 'reassessed' AS code UNION SELECT 'other-patient') codes
        WHERE of_ecg > 1 AND (code = 'reassessed' OR is_for_other)
    """)


def _count_records() -> None:
    cell: dict[str, Any] = dict.fromkeys(("tally", "site", "term", "kind"), sa.Text)
    cell |= {"time": INSTANT, "probability": sa.Double}
    kinds = cell | dict.fromkeys(("total", "first", "last"), sa.BigInteger)

    def columns() -> list[sa.Column[Any]]:
        return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]

    number = sa.Column(
        "number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True
    )
    op.drop_table("assessment_counts")
    op.create_table("counts", *columns(), sa.PrimaryKeyConstraint(*cell, name="counts_pkey"))
    op.create_table("count_changes", number, *columns())
    steps = " ".join(f"WHEN probability < {end} THEN {start}" for start, end in pairwise(STEPS))
    op.execute(
        f"INSERT INTO counts SELECT tally, site, term, kind, {MONTH[op.get_bind().dialect.name]},"
        f" CASE {steps} ELSE 100 END, sum(weight), min(number), max(number)"
        f" FROM ({ENTRIES}) entries WHERE kind IS NOT NULL GROUP BY 1, 2, 3, 4, 5, 6"
    )
