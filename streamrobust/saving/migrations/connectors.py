"""The connectors' own records, as release 0.1.0 wrote them."""

from ..versions import Export, Migrations


def _with_topic_id(record: Export) -> Export:
    """Release 0.1.0 kept no id of a topic. An empty one matches any."""
    return {"topic_id": ""} | record


def _with_todays_bookmark(record: Export) -> Export:
    """Release 0.1.0 read one file and did not keep its name. It is then known by its checksum alone."""
    bookmark = record["bookmark"] or {}
    if "offsets" in bookmark:
        return record | {"bookmark": _with_topic_id(bookmark)}
    if "checksum" in bookmark:
        return record | {"bookmark": {"rows": bookmark["rows"], "files": {"": bookmark}}}
    return record


CHECKPOINT: Migrations = (_with_todays_bookmark,)
STATE_TOPIC_HEAD: Migrations = (_with_topic_id,)
