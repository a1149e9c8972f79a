"""One real broker for the whole session, with SASL and TLS on ports of their own."""

import socket

import pytest

from streamrobust_connectors.kafka.broker import Broker, free_port, missing_tools

from ..servers import make_certificate
from .registry import Registry
from .support import CLIENTS, PASSWORD, Bench


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """`ada` and those who do not log in may do anything, and other users only what ACLs allow."""
    if reason := missing_tools():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("tls")
    own, key = make_certificate(folder, "broker")
    (folder / "keystore.pem").write_text(key.read_text() + own.read_text())
    client = make_certificate(folder, "ada", PASSWORD)
    ports = {"SASL_PLAINTEXT": free_port(), "SASL_SSL": free_port(), "SSL": free_port()}
    modules = "org.apache.kafka.common.security"
    login = f'{modules}.plain.PlainLoginModule required user_ada="{PASSWORD}" user_plant="{PASSWORD}";'
    plain = "listener.name.sasl_plaintext"
    properties = {
        "sasl.enabled.mechanisms": "PLAIN",
        f"{plain}.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        f"{plain}.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        f"{plain}.oauthbearer.sasl.jaas.config": (
            f'{modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        f"{plain}.plain.sasl.jaas.config": login,
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "keystore.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(client[0]),
        "listener.name.ssl.ssl.client.auth": "required",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:ada;User:CN=ada",
        "log.cleaner.backoff.ms": "200",
    }
    with Broker(listeners=ports, properties=properties) as broker:
        broker.ports, broker.certificate, broker.client_certificate = ports, own, client
        yield broker


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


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
    if {"broker", "cluster"} & set(item.fixturenames):
        item.add_marker(pytest.mark.broker)
