"""The connectors' own records, as earlier releases wrote them."""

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


def _with_no_list_of_parts(head: Export) -> Export:
    return head | {"lists_parts": False}


def unlisted_parts(records: dict[str, bytes]) -> tuple[list[str], int]:
    """Return the keys of the parts in a state topic of 0.1.0 or 0.2.0, and how far any of them has learned.

    Those releases overwrote each part in place, so that some may be newer than the head.
    """
    return [key for key in records if key.startswith("part/")], int(records["newest"])


CHECKPOINT: Migrations = (_with_todays_bookmark,)
STATE_TOPIC_HEAD: Migrations = (_with_topic_id, _with_no_list_of_parts)
