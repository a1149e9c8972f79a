"""One real broker for the whole session, with SASL and TLS on ports of their own."""

import socket
import subprocess

import pytest

from streamrobust_connectors.kafka.broker import Broker, free_port, missing_tools

from .support import CLIENTS, PASSWORD, Bench


def make_certificate(folder):
    store = ["-keystore", folder / "broker.p12", "-storepass", "throwaway", "-alias", "broker"]
    subject = ["-dname", "CN=broker", "-ext", "SAN=ip:127.0.0.1", "-keyalg", "EC"]
    subprocess.run(["keytool", "-genkeypair", *store, *subject], check=True, capture_output=True)
    export = ["keytool", "-exportcert", "-rfc", "-file", folder / "ca.pem", *store]
    subprocess.run(export, check=True, capture_output=True)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if reason := missing_tools():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("tls")
    make_certificate(folder)
    ports = {"SASL_PLAINTEXT": free_port(), "SASL_SSL": free_port()}
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_ada="{PASSWORD}";'
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    properties = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "ssl.keystore.location": str(folder / "broker.p12"),
        "ssl.keystore.password": "throwaway",
    }
    with Broker(listeners=ports, properties=properties) as broker:
        broker.ports, broker.certificate = ports, folder / "ca.pem"
        yield broker


@pytest.fixture
def nowhere():
    """An address of our own at which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def bench(broker, client):
    with Bench(broker, client) as bench:
        yield bench


def pytest_itemcollected(item):
    if "broker" in item.fixturenames:
        item.add_marker(pytest.mark.broker)
