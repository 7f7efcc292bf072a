"""The events of the hospital's ADT feed, the stays in beds, and the bed of each monitor alarm."""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    number, time = sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.DateTime(timezone=True)
    op.create_table(
        "adt_events",
        sa.Column("number", number, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("site", sa.Text, nullable=False),
        sa.Column("patient_id", sa.Text, sa.ForeignKey("patients.id"), nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("visit", sa.Text, nullable=False),
        sa.Column("location", sa.JSON(none_as_null=True)),
        sa.Column("stated", sa.JSON, nullable=False),
        sa.Column("occurred_at", time, nullable=False),
        sa.Column("recorded_at", time, nullable=False),
        sa.Column("sent_at", time, nullable=False),
        sa.Column("received_at", time, nullable=False),
        sa.UniqueConstraint("id", name="adt_events_id_key"),
        sa.Index("adt_events_by_patient", "patient_id"),
    )
    op.create_table(
        "stays",
        sa.Column("number", number, primary_key=True),
        sa.Column("site", sa.Text, nullable=False),
        sa.Column("patient_id", sa.Text, sa.ForeignKey("patients.id"), nullable=False),
        sa.Column("unit", sa.Text, nullable=False),
        sa.Column("bed", sa.Text, nullable=False),
        sa.Column("facility", sa.Text, nullable=False),
        sa.Column("began_at", time, nullable=False),
        sa.Column("ended_at", time),
        sa.Column("received_at", time, nullable=False),
        sa.Index("stays_by_bed", "site", "bed", "began_at"),
        sa.Index("stays_by_end", "site", "ended_at"),
        sa.Index("stays_by_patient", "patient_id"),
    )
    op.add_column("monitor_alarms", sa.Column("bed", sa.Text))
    op.create_index("monitor_alarms_by_bed", "monitor_alarms", ["site", "bed", "received_at"])
