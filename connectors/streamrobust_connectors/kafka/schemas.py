"""Schemas from a registry, as functions from a payload to a dict. This needs the extra `registry`."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from typing import Any

import confluent_kafka.schema_registry.protobuf  # noqa: F401  (loads the files that any schema may import)
import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from ..formats.messages import Decoder, decode_json
from ..protocol import StreamError

REQUEST_SECONDS = 5
_SCHEMA_NOT_FOUND = 40403
_BINARY = "serialized"  # asks for a Protobuf schema as a descriptor, which takes no compiler to read


class SchemaClient:
    """Raises ConnectionError while the registry is down, and StreamError where waiting would not help."""

    def __init__(self, url: str, settings: Mapping[str, Any]) -> None:
        self._url = url
        self._has_answered = False
        try:
            self._client = SchemaRegistryClient(
                {"url": url, "timeout": REQUEST_SECONDS, "max.retries": 0, **settings}
            )
        except (ValueError, OSError) as error:
            raise StreamError(f"the schema registry's settings are wrong: {error}") from None

    def decoder(self, schema_id: int) -> Decoder | None:
        """Return None if the registry has no such schema."""
        with self._translated():
            try:
                schema = self._client.get_schema(schema_id, fmt=_BINARY) if 0 < schema_id < 2**31 else None
            except SchemaRegistryError as error:
                if error.error_code != _SCHEMA_NOT_FOUND:
                    raise
                schema = None
            if schema is None:
                return None
            self._has_answered = True
            if schema.schema_type == "JSON":
                return decode_json
            texts = self._references(schema) | {"": schema.schema_str or ""}
        try:
            return _protobuf(texts) if schema.schema_type == "PROTOBUF" else _avro(texts)
        except Exception as error:  # the messages may well be good, so they must not become dead letters
            advice = f"; Protobuf needs a registry that takes format={_BINARY}"
            raise StreamError(
                f"cannot read the schema {schema_id} of {self._url}: {' '.join(str(error).split()):.200}"
                + (advice if schema.schema_type == "PROTOBUF" else "")
            ) from None

    def _references(self, schema: Schema) -> dict[str, str]:
        """Return the texts of all the schemas that this one refers to, each after those that it needs."""
        texts: dict[str, str] = {}
        for reference in schema.references or ():
            found = self._client.get_version(str(reference.subject), reference.version or 1, True, _BINARY)
            texts |= self._references(found.schema) | {str(reference.name): found.schema.schema_str or ""}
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
    *_, schema = [fastavro.parse_schema(json.loads(text), named) for text in texts.values()]

    def decode(payload: bytes) -> Any:
        try:
            return fastavro.schemaless_reader(BytesIO(payload), schema)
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
        return json_format.MessageToDict(
            message_class(path or (0,)).FromString(stream.read()),
            always_print_fields_with_no_presence=True,  # a reading of 0 is not sent, and is not missing
            preserving_proto_field_name=True,
            unquote_int64_if_possible=True,
        )

    return decode
