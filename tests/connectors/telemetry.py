"""OTLP messages from OpenTelemetry's own SDK, on a clock that the test sets."""

import json
from contextlib import ExitStack
from unittest import mock

import numpy as np
from google.protobuf import json_format
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from tests.streaming import MONDAY

_WITH_A_CLOCK = ("_view_instrument_match", "instrument", "metric_reader_storage")


class Clock(ExitStack):
    """While entered, the SDK's time is `seconds`."""

    def __enter__(self):
        self.seconds = MONDAY
        for module in _WITH_A_CLOCK:
            name = f"opentelemetry.sdk.metrics._internal.{module}.time_ns"
            self.enter_context(mock.patch(name, side_effect=lambda: self.seconds * 10**9))
        return self


class Service:
    """An instrumented process."""

    def __init__(self, host, **reading):
        self._reader = InMemoryMetricReader(**reading)
        resource = Resource({"host.name": host, "telemetry.sdk.version": "1", "process.command_args": ["-v"]})
        self._provider = MeterProvider([self._reader], resource, shutdown_on_exit=False)
        self.meter = self._provider.get_meter("shop")

    def export(self):
        return encode_metrics(self._reader.get_metrics_data())


def as_protobuf(request):
    return request.SerializeToString()


def as_json(request, **options):
    return json.dumps(
        json_format.MessageToDict(request, **{"use_integers_for_enums": True} | options)
    ).encode()


def fleet(minutes=330, fault=300):
    """Yield each host and its export, minute by minute. web-b gets slow, and web-a restarts."""
    rng = np.random.default_rng(0)
    with Clock() as clock:
        services = {host: Service(host) for host in ("web-a", "web-b")}
        for minute in range(minutes):
            if minute == 200:
                services["web-a"] = Service("web-a")
            for host, service in services.items():
                slow = host == "web-b" and fault <= minute < fault + 10
                service.meter.create_gauge("cpu").set(rng.normal(20, 1))
                service.meter.create_counter("served").add(int(rng.poisson(900)))
                for seconds in rng.normal(400 if slow else 40, 4, 5):
                    service.meter.create_histogram("latency").record(seconds)
            clock.seconds += 60
            yield from ((host, service.export()) for host, service in services.items())
