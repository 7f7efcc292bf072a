"""The index of each unit's alarms, and the days on which its beds were monitored.

The stored alarms are only queued here. The service indexes them when it starts, with the same code
as new ones.
"""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"

INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    required = "ecg_id", "assessment_id", "site", "unit", "patient_id", "alarm", "verdict"
    op.create_table(
        "unit_alarms",
        *(sa.Column(name, sa.Text, nullable=False) for name in required),
        *(sa.Column(name, sa.Text) for name in ("bed", "alarm_id", "objection", "opened_by")),
        sa.Column("is_follow_up", sa.Boolean, nullable=False),
        sa.Column("sounded_at", INSTANT, nullable=False),
        sa.Column("was_allowed", sa.Boolean, nullable=False),
        sa.Column("noisy_leads", sa.JSON, nullable=False),
        sa.Column("draw", sa.Double),
        sa.Column("is_answered", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("open_until", INSTANT),
        sa.PrimaryKeyConstraint("ecg_id", name="unit_alarms_pkey"),
    )
    op.create_index(
        "unit_alarms_by_time", "unit_alarms", ["site", "unit", "sounded_at", "is_follow_up"]
    )
    op.create_index(
        "unit_alarms_by_draw", "unit_alarms", ["site", "unit", "is_answered", "draw", "sounded_at"]
    )
    op.create_table(
        "unindexed_alarms",
        sa.Column("number", sa.BigInteger, nullable=False, autoincrement=False),
        sa.PrimaryKeyConstraint("number", name="unindexed_alarms_pkey"),
    )
    op.execute(
        "INSERT INTO unindexed_alarms SELECT min(a.number)"
        " FROM assessments a JOIN analyses n ON n.id = a.analysis_id"
        " WHERE a.alarm IS NOT NULL GROUP BY n.ecg_id"
    )
    op.create_table(
        "bed_days",
        sa.Column("site", sa.Text, nullable=False),
        sa.Column("unit", sa.Text, nullable=False),
        sa.Column("day", sa.Date, nullable=False),
        sa.Column("bed", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("site", "unit", "day", "bed", name="bed_days_pkey"),
    )
