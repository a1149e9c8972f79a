"""Schemas from a registry, as functions from a payload to a dict. This needs the extra `registry`."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from typing import Any

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.protobuf import protobuf_to_decimal
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from ..formats.messages import Decoder, decode_json
from ..names import as_text
from ..protocol import StreamError

REQUEST_SECONDS = 5
_NOT_FOUND = (40401, 40403)  # the subject, and the schema
# Asks for a Protobuf schema as a descriptor, which takes no compiler to read. Many releases of Confluent's
# registry fail when it is asked of another type of schema.
_BINARY = "serialized"
_AS_NUMBER: dict[str, Callable[[Any], float]] = {
    "google.protobuf.Duration": lambda duration: duration.seconds + duration.nanos / 1e9,
    "confluent.type.Decimal": lambda decimal: float(protobuf_to_decimal(decimal)),
}


class SchemaClient:
    """Raises ConnectionError while the registry is down, and StreamError where waiting would not help."""

    def __init__(self, url: str, settings: Mapping[str, Any]) -> None:
        self._url = url
        self._has_answered = False
        settings = {"url": url, "timeout": REQUEST_SECONDS, "max.retries": 0, **settings}
        try:  # A client's cache takes no notice of the format, so each format has a client.
            self._clients = {form: SchemaRegistryClient(dict(settings)) for form in (None, _BINARY)}
        except (ValueError, OSError) as error:
            raise StreamError(f"the schema registry's settings are wrong: {error}") from None

    def decoder(self, schema_id: int, subject: str | None) -> Decoder | None:
        """Return None if the registry has no such schema."""
        with self._translated():
            if not 0 < schema_id < 2**31 or (schema := self._schema(schema_id, subject, None)) is None:
                return None
            self._has_answered = True
            if schema.schema_type == "JSON":
                return decode_json
            if form := _BINARY if schema.schema_type == "PROTOBUF" else None:
                schema = self._schema(schema_id, subject, form) or schema
            texts = self._references(schema, form) | {"": schema.schema_str or ""}
        try:
            return _protobuf(texts) if schema.schema_type == "PROTOBUF" else _avro(texts)
        except Exception as error:  # the messages may well be good, so they must not become dead letters
            advice = f"; Protobuf needs a registry that takes format={_BINARY}"
            raise StreamError(
                f"cannot read the schema {schema_id} of {self._url}: {' '.join(str(error).split()):.200}"
                + (advice if schema.schema_type == "PROTOBUF" else "")
            ) from None

    def _schema(self, schema_id: int, subject: str | None, form: str | None) -> Schema | None:
        try:
            return self._clients[form].get_schema(schema_id, subject, form)
        except SchemaRegistryError as error:
            if error.error_code not in _NOT_FOUND:
                raise
        # The producer may name its subjects after the records, and not after the topic.
        return self._schema(schema_id, None, form) if subject else None

    def _references(self, schema: Schema, form: str | None) -> dict[str, str]:
        """Return the texts of all the schemas that this one refers to, each after those that it needs."""
        texts: dict[str, str] = {}
        for it in schema.references or ():
            found = self._clients[form].get_version(str(it.subject), it.version or 1, True, form).schema
            texts |= self._references(found, form) | {str(it.name): found.schema_str or ""}
        return texts

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status in (401, 403):
                raise StreamError(f"{self._url} refused the login: check basic.auth.user.info") from None
            # A proxy may say 404 while the registry behind it restarts.
            by_proxy = status == 404 and error.error_code in (None, -1) and self._has_answered
            if status >= 500 or status in (408, 429) or by_proxy:
                raise ConnectionError(f"status {status}") from None
            said = " ".join(str(error.error_message).split())
            raise StreamError(f"the schema registry at {self._url} answered {status}: {said:.200}") from None
        except json.JSONDecodeError:
            raise StreamError(f"{self._url} is not a schema registry: its answer is not JSON") from None
        except Exception as error:  # of the library's HTTP client
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise StreamError(
                    f"the certificate of {self._url} is not trusted: check schema.registry.ssl.ca.location"
                ) from None
            raise ConnectionError(str(error) or type(error).__name__) from None


def _avro(texts: Mapping[str, str]) -> Decoder:
    named: dict[str, Any] = {}
    *references, own = map(json.loads, texts.values())
    for reference in references:
        fastavro.parse_schema(reference, named)
    # Only a record remembers the named schemas, and a record of one field has the bytes of that field.
    holder = {"type": "record", "name": "streamrobust.Message", "fields": [{"name": "value", "type": own}]}
    schema = fastavro.parse_schema(holder, named)

    def decode(payload: bytes) -> Any:
        try:
            return fastavro.schemaless_reader(BytesIO(payload), schema)["value"]  # type: ignore[call-overload,index]
        except (EOFError, IndexError):
            raise ValueError("it does not fit its Avro schema") from None

    return decode


def _protobuf(texts: Mapping[str, str]) -> Decoder:
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(name: str) -> None:
        if name in added:
            return
        added.add(name)
        if name in texts:
            file = FileDescriptorProto.FromString(base64.b64decode(texts[name], validate=True))
        else:
            file = FileDescriptorProto.FromString(
                descriptor_pool.Default().FindFileByName(name).serialized_pb
            )
        for dependency in file.dependency:
            add(dependency)
        file.name = name or "message"
        pool.Add(file)

    add("")

    @cache
    def message_class(path: tuple[int, ...]) -> Any:
        file = FileDescriptorProto.FromString(pool.FindFileByName("message").serialized_pb)
        names, choices = [file.package] if file.package else [], file.message_type
        for index in path:
            names.append(choices[index].name)
            choices = choices[index].nested_type
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))

    def decode(payload: bytes) -> Any:
        # The payload starts with the path to its type among the file's: a count, and so many indices.
        stream = BytesIO(payload)
        count = fastavro.schemaless_reader(stream, "int")  # the same zigzag varint as Avro's
        path: Any = tuple(fastavro.schemaless_reader(stream, "int") for _ in range(count))  # type: ignore[arg-type]
        message = message_class(path or (0,)).FromString(stream.read())
        event = json_format.MessageToDict(
            message,
            always_print_fields_with_no_presence=True,  # a reading of 0 is not sent, and is not missing
            preserving_proto_field_name=True,
            unquote_int64_if_possible=True,
        )
        return _with_numbers(message, event)

    return decode


def _with_numbers(message: Any, event: Any) -> Any:
    """Put numbers for the durations and decimals in a message's dict, where Protobuf's JSON has text."""
    kind = message.DESCRIPTOR
    if as_number := _AS_NUMBER.get(kind.full_name):
        return as_number(message)
    for field, value in message.ListFields() if kind.file.package != "google.protobuf" else ():
        if field.message_type is None or field.is_extension:
            continue
        held = event[field.name]
        if not field.is_repeated:
            event[field.name] = _with_numbers(value, held)
        elif isinstance(held, list):
            held[:] = map(_with_numbers, value, held)
        elif field.message_type.fields_by_name["value"].message_type:
            held |= {(name := as_text(it)): _with_numbers(value[it], held[name]) for it in value}
    return event
