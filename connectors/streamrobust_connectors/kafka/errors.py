"""Which failures are outages to wait out, and which end the run. Both client libraries ask here."""

import logging

from ..protocol import StreamError

log = logging.getLogger(__package__)


class RetriableError(StreamError):
    """The broker is away, or has ended this session. It is worth connecting again."""


# Kafka's protocol calls these not retriable, since the same request would fail again. A new producer or a new
# member of the group gets past them.
_CURED_BY_RECONNECTING = {
    -1,  # UNKNOWN_SERVER_ERROR
    1,  # OFFSET_OUT_OF_RANGE, whose cause is then looked up
    8,  # BROKER_NOT_AVAILABLE
    22,  # ILLEGAL_GENERATION
    25,  # UNKNOWN_MEMBER_ID
    27,  # REBALANCE_IN_PROGRESS
    45,  # OUT_OF_ORDER_SEQUENCE_NUMBER
    46,  # DUPLICATE_SEQUENCE_NUMBER
    47,  # INVALID_PRODUCER_EPOCH
    48,  # INVALID_TXN_STATE
    49,  # INVALID_PRODUCER_ID_MAPPING
    52,  # TRANSACTION_COORDINATOR_FENCED
    55,  # OPERATION_NOT_ATTEMPTED
    59,  # UNKNOWN_PRODUCER_ID
    69,  # GROUP_ID_NOT_FOUND
    79,  # MEMBER_ID_REQUIRED
    90,  # PRODUCER_FENCED
    103,  # INCONSISTENT_TOPIC_ID
    120,  # TRANSACTION_ABORTABLE
}
# Errors that the libraries raise by themselves, with no code of the protocol. All others are outages.
_PERMANENT_IN_CLIENT = {
    "_BAD_COMPRESSION",
    "_INVALID_ARG",
    "_NOT_IMPLEMENTED",
    "_UNSUPPORTED_FEATURE",
    "KafkaConfigurationError",
    "UnsupportedCodecError",
}
_ADVICE = {
    10: "raise the topic's max.message.bytes",
    18: "raise the topic's segment.bytes",
    23: "another program uses this group, so choose another --group",
    26: "keep session.timeout.ms within the broker's group.min.session.timeout.ms and its maximum",
    29: "the account lacks a right on that topic",
    30: "the account needs Read on the group",
    35: "the broker is too old",
    50: "lower transaction.timeout.ms to the broker's transaction.max.timeout.ms",
    53: "the account needs Write on the transactional ids that start with the group's name",
    87: "a compacted topic takes no message without a key, so check its cleanup.policy",
}


def classify(code: int | None, name: str, text: str) -> StreamError:
    """Make the error to raise for a library's, from its code in Kafka's protocol or else its own name."""
    text = " ".join(text.split())
    if not (name in _PERMANENT_IN_CLIENT if code is None else _is_permanent(code)):
        return RetriableError(text)
    return StreamError(f"Kafka refused: {text}" + (f"; {_ADVICE[code]}" if code in _ADVICE else ""))


def _is_permanent(code: int) -> bool:
    from kafka.errors import kafka_errors  # the protocol's table, which takes a while to import

    return code in kafka_errors and not kafka_errors[code].retriable and code not in _CURED_BY_RECONNECTING


def unreachable(servers: str, cause: str) -> RetriableError:
    return RetriableError(
        f"cannot reach a Kafka broker at {servers} ({cause or 'no answer'}): "
        "check the address and security.protocol"
    )


def bad_credentials(servers: str, kind: type[StreamError] = StreamError) -> StreamError:
    return kind(f"{servers} refused the login: check sasl.username, sasl.password and sasl.mechanism")
