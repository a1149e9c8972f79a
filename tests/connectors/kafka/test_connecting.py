import logging
import sys

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from streamrobust_connectors import StreamError
from streamrobust_connectors.kafka import Topic, client_confluent, client_python, iter_topic, run

from .support import PASSWORD, Digest, digests, events


def secured(bench, name, protocol, password=PASSWORD, **more):
    config = {"security.protocol": protocol, "sasl.username": "ada", "sasl.password": password, **more}
    return Topic(
        f"kafka://127.0.0.1:{bench.broker.ports[protocol]}/{name}", config=config, client=bench.client
    )


@pytest.fixture
def impatient(monkeypatch):
    for module in (client_python, client_confluent):
        monkeypatch.setattr(module, "CONNECT_SECONDS", 1.5)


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
def test_unreachable_broker(client, nowhere):
    with pytest.raises(StreamError, match=f"cannot reach a Kafka broker at {nowhere} .*(?i:refused)"):
        next(iter_topic(Topic(f"kafka://{nowhere}/any", client=client)))


def test_missing_client_library_names_its_extra(monkeypatch, nowhere):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    monkeypatch.delitem(sys.modules, client_confluent.__name__)
    with pytest.raises(StreamError, match=r"pip install .*\[confluent\]"):
        next(iter_topic(Topic(f"kafka://{nowhere}/any", client="confluent")))
