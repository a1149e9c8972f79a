import base64
import json
import logging
import re
import socket
import sys
import time
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from streamrobust_connectors import StreamError
from streamrobust_connectors.kafka import (
    Topic,
    client_confluent,
    client_python,
    iter_topic,
    python_connecting,
    run,
)

from ..servers import Server
from .support import PASSWORD, Digest, digests, events, wait_until


def secured(bench, name, protocol, password=PASSWORD, **more):
    config = {"security.protocol": protocol, "sasl.username": "ada", "sasl.password": password, **more}
    return Topic(
        f"kafka://127.0.0.1:{bench.broker.ports[protocol]}/{name}", config=config, client=bench.client
    )


@pytest.fixture
def impatient(monkeypatch):
    for module in (python_connecting, client_confluent):
        monkeypatch.setattr(module, "CONNECT_SECONDS", 3)


def test_sasl_over_tls_works_and_the_password_is_in_no_log_or_checkpoint(bench, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    bench.send(events(0, 50))
    source = secured(bench, bench.source, "SASL_SSL", **{"ssl.ca.location": bench.broker.certificate})
    run(Digest, source, f"kafka://{source.servers}/{bench.out}", group=bench.group, until_end=True)
    assert bench.lines() == digests(bench.messages())
    stored = b"".join(message.value() for message in bench.messages(f"{bench.group}.state"))
    assert "partitions of this worker" in caplog.text
    assert PASSWORD not in caplog.text + str(capfd.readouterr()) + repr(vars(source)) + repr(stored)


def test_scram(bench):
    credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    user = UserScramCredentialUpsertion("ada", credential, PASSWORD.encode())
    bench.admin.alter_user_scram_credentials([user])["ada"].result()
    bench.send([{"x": 1}])
    source = secured(bench, bench.source, "SASL_PLAINTEXT", **{"sasl.mechanism": "SCRAM-SHA-512"})
    assert list(iter_topic(source, until_end=True)) == [({"x": 1}, None)]


@pytest.mark.usefixtures("impatient")
def test_wrong_password(bench):
    with pytest.raises(StreamError, match="refused the login") as caught:
        next(iter_topic(secured(bench, "any", "SASL_PLAINTEXT", password="hunter2")))
    assert "hunter2" not in str(caught.value)


@pytest.mark.usefixtures("impatient")
def test_untrusted_certificate(bench):
    with pytest.raises(StreamError, match="certificate verify failed"):
        next(iter_topic(secured(bench, "any", "SASL_SSL")))


@pytest.mark.usefixtures("impatient")
@pytest.mark.slow
def test_unreachable_broker(client, nowhere):
    with pytest.raises(StreamError, match=f"cannot reach a Kafka broker at {nowhere} .*(?i:refused)"):
        next(iter_topic(Topic(f"kafka://{nowhere}/any", client=client)))


def test_silent_hosts_among_the_servers_end_no_start(bench):
    bench.send([{"x": 1}])
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        ports = one.getsockname()[1], two.getsockname()[1], bench.broker.port
        url = f"kafka://{','.join(f'127.0.0.1:{port}' for port in ports)}/{bench.source}"
        for _ in range(3):  # the libraries choose at random
            assert list(iter_topic(Topic(url, client=bench.client), until_end=True)) == [({"x": 1}, None)]


def assert_delivers(bench, protocol, config):
    bench.send(events(0, 20))
    url = f"kafka://127.0.0.1:{bench.broker.ports[protocol]}/{bench.source}"
    bench.run(source=Topic(url, config=config, client=bench.client))
    assert bench.lines() == digests(bench.messages())


def test_client_certificate(bench):
    certificate, key = bench.broker.client_certificate
    config = {"security.protocol": "SSL", "ssl.ca.location": bench.broker.certificate}
    own = {"ssl.certificate.location": certificate, "ssl.key.location": key, "ssl.key.password": PASSWORD}
    assert_delivers(bench, "SSL", config | own)
    url = f"kafka://127.0.0.1:{bench.broker.ports['SSL']}/{bench.source}"
    with pytest.raises(StreamError, match=r"ssl\.key\.password|ssl\.key\.location"):
        next(iter_topic(Topic(url, config=config | own | {"ssl.key.password": "x"}, client=bench.client)))


def test_a_providers_file_as_it_is(bench, tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamrobust_connectors.kafka")
    (path := tmp_path / "client.properties").write_text(f"""
        # Required connection configs for Kafka producer, consumer, and admin
        bootstrap.servers=broker.example:9092
        security.protocol=SASL_SSL
        sasl.mechanism=PLAIN
        sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
            username='ada' password="{PASSWORD}";
        ssl.endpoint.identification.algorithm=https
        ssl.truststore.type=PEM
        ssl.truststore.location={bench.broker.certificate}
        client.dns.lookup=use_all_dns_ips
        acks=all
        metric.reporters=com.example.Reporter
        ssl.enabled.protocols=TLSv1.3
        fetch.of.tomorrow=1
        socket.keepalive.enable=true
        metadata.max.age.ms=180000
        connections.max.idle.ms=180000
        request.timeout.ms=60000
        session.timeout.ms=45000
        compression.type=none
        key.serializer=org.apache.kafka.common.serialization.StringSerializer
        schema.registry.url=https://registry.example
        basic.auth.credentials.source=USER_INFO
        basic.auth.user.info=key:secret
    """)
    assert_delivers(bench, "SASL_SSL", path)
    assert "Kafka settings: fetch.of.tomorrow, key.serializer, metric.reporters," in caplog.text


def test_oauthbearer(bench):
    def token(request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(b"plant:sesame").decode():
            return 401, {}
        claims = {"sub": "ada", "iat": int(time.time()) - 5, "exp": int(time.time()) + 3600}
        parts = [base64.urlsafe_b64encode(json.dumps(it).encode()) for it in ({"alg": "none"}, claims)]
        return 200, {"access_token": b".".join([*parts, b""]).decode().replace("=", ""), "expires_in": 3600}

    with Server(token) as issuer:
        config = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.token.endpoint.url": f"{issuer.url}/token",
            "sasl.jaas.config": 'OAuthBearerLoginModule required clientId="plant" clientSecret="sesame";',
        }
        assert_delivers(bench, "SASL_PLAINTEXT", config)


def documented_rights(bench):
    """Return the bindings in the manual's table of rights, with this bench's names."""
    page = (Path(__file__).parents[3] / "docs/kafka-clusters.md").read_text()
    rows = re.findall(r"^\| (Topic|Group|Transactional id) \| (.*?) \| (.*?) \|$", page, re.MULTILINE)
    names = {"SOURCE": bench.source, "OUT": bench.out, "GROUP": bench.group}
    return [
        AclBinding(
            kind.upper().replace(" ", "_"),
            re.sub("[A-Z]+", lambda match: names[match[0]], name),
            "PREFIXED" if "start" in text else "LITERAL",
            *("User:plant", "*", right.upper().replace("CONFIGS", "_CONFIGS"), "ALLOW"),
        )
        for kind, text, rights in rows
        for name in re.findall("`(.*?)`", text)
        for right in rights.split(", ")
    ]


def test_the_documented_rights_are_enough_and_one_that_is_lacking_is_named(bench):
    def grant(bindings):
        for answer in bench.admin.create_acls(bindings).values():
            answer.result()

    rights = documented_rights(bench)
    source = secured(bench, bench.source, "SASL_PLAINTEXT", **{"sasl.username": "plant"})
    bench.send(events(0, 20))
    grant([right for right in rights if right.name != f"{bench.group}."])
    wait_until(lambda: bench.admin.describe_cluster().result())  # by which time the broker has applied them
    with pytest.raises(StreamError, match="needs Write on the transactional ids"):
        bench.run(source=source)
    grant(rights)
    for more in ([], events(20, 40)):  # the second run reads the state topic
        bench.send(more)
        bench.run(source=source)
    assert bench.lines() == digests(bench.messages())


def test_a_broker_that_cannot_fence_is_refused(broker, monkeypatch):
    monkeypatch.setattr(client_python.PythonClient, "_newest_version", lambda *_: 2)  # as Kafka 2.4 answers
    broker.create("old", 1)
    with pytest.raises(StreamError, match=r"needs Kafka 2\.5 or later"):
        run(Digest, broker.url("old"), broker.url("old-out"), until_end=True)


def test_missing_client_library_names_its_extra(monkeypatch, nowhere):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    monkeypatch.delitem(sys.modules, client_confluent.__name__)
    with pytest.raises(StreamError, match=r"pip install .*\[confluent\]"):
        next(iter_topic(Topic(f"kafka://{nowhere}/any", client="confluent")))
