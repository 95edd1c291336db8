"""The tables of the `findings` projection."""

from sqlalchemy import Boolean, Integer, MetaData, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

from episoded.store.sql.declaring import Timestamp, index, key, optional, required

TABLES = MetaData()
OUTPUT = frozenset({"finding_reviews"})
"""Otherwise the parts above read only the public views."""

findings = Table(
    "findings",
    TABLES,
    key("episode_id", Text),
    key("id", Integer),
    required("rule", Text),
    required("subject", Text),
    required("title", Text),
    required("category", Text),
    required("severity", Text),
    required("priority_score", Integer),
    optional("cascades_from", Integer),
    required("description", Text),
    required("evidence", Text),
    required("suggested_fix", Text),
    required("links", JSONB),
    comment="What went wrong in each episode that has settled. The public view describes the columns.",
)

finding_reviews = Table(
    "finding_reviews",
    TABLES,
    key("episode_id", Text),
    required("due", Boolean, "Something has changed since its findings were worked out.", default="true"),
    required("not_before", Timestamp, "A large episode is not reviewed again until then.", default="'epoch'"),
    index("finding_reviews_due", "not_before", where="due"),
    comment="One row for each episode that has ever settled: whether its findings are up to date.",
)
