"""A stand-in for a schema registry, with as much of Confluent's API as its client library uses."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from ..servers import Server


def _in_format(schema, query):
    if schema.get("schemaType") == "PROTOBUF":
        return 200, schema if query.get("format") == "serialized" else schema | {"schema": "message Text {}"}
    return (
        (500, {"error_code": 500, "message": "Format not supported"}) if "format" in query else (200, schema)
    )


class Registry(Server):
    """While `status` is set, that is the answer to everything.

    Like Confluent's, it gives a Protobuf schema as a descriptor only on request, and fails if that is asked
    of another type. With a `context`, it finds an id only by its subject.
    """

    def __init__(self):
        super().__init__(self._answer)
        self.status, self.refusals, self._schemas = None, 0, []
        self.context = False
        self.client = SchemaRegistryClient({"url": self.url})

    def _answer(self, request):
        if self.status:
            self.refusals += 1
            return self.status, {"error_code": self.status, "message": "not now"}
        query = {name: value for name, (value,) in parse_qs(urlsplit(request.path).query).items()}
        match list(map(unquote, urlsplit(request.path).path.strip("/").split("/"))):
            case ["schemas", "ids", number]:
                for schema in self._schemas[int(number) - 1 : int(number)]:
                    if query.get("subject") == schema["subject"] or not self.context:
                        return _in_format(schema, query)
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects", subject, "versions", version]:
                return _in_format(self._versions(subject)[int(version) - 1], query)
            case ["subjects", subject, *_] if request.body:
                schema = json.loads(request.body)
                known = [it for it in self._versions(subject) if it["schema"] == schema["schema"]]
                if not known:
                    place = {"id": len(self._schemas) + 1, "version": len(self._versions(subject)) + 1}
                    self._schemas.append(schema | place | {"subject": subject})
                return 200, (known or self._schemas)[-1]
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _versions(self, subject):
        return [schema for schema in self._schemas if schema["subject"] == subject]

    def serializer(self, kind, schema):
        """Return one of the library's serializers, as a function of the event alone."""
        settings = {"subject.name.strategy.type": "TOPIC"}
        if kind.__name__ == "ProtobufSerializer":
            serialize = kind(schema, self.client, conf=settings)
        else:
            serialize = kind(schema_registry_client=self.client, schema_str=json.dumps(schema), conf=settings)
        return lambda event: serialize(event, SerializationContext("readings", MessageField.VALUE))

    def avro(self, **types):
        fields = [{"name": name, "type": kind} for name, kind in types.items()]
        return self.serializer(AvroSerializer, {"type": "record", "name": "Reading", "fields": fields})
