import pytest

from streamrobust_connectors import StreamError
from streamrobust_connectors.kafka import Topic, run

from .support import Digest

URL = "kafka://127.0.0.1/events"


def test_urls():
    topic = Topic("kafka://one,two:19092,[::1]/plant.7_a-b/")
    assert (topic.servers, topic.name) == ("one:9092,two:19092,[::1]:9092", "plant.7_a-b")


@pytest.mark.parametrize(
    "url", ["kafka://host", "kafka://host/", "kafka:///t", "kafka://h:x/t", "kafka://h/a b"]
)
def test_malformed_urls(url):
    with pytest.raises(StreamError, match="kafka://host:port/topic"):
        Topic(url)


def test_a_providers_file_saved_on_windows_and_the_environment(tmp_path, monkeypatch):
    lines = [
        "# Required connection configs",
        "bootstrap.servers=elsewhere:9092",
        "",
        "security.protocol = sasl_ssl",
        "sasl.mechanisms=PLAIN",
        "sasl.username=ada",
        "sasl.password=a=b#c",
        "session.timeout.ms=45000",
    ]
    path = tmp_path / "client.properties"
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    monkeypatch.setenv("STREAMROBUST_KAFKA_SASL_USERNAME", "grace")
    assert Topic(URL, config=path)._settings == {
        "client.id": "streamrobust",
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "grace",
        "sasl.password": "a=b#c",
        "session.timeout.ms": 45000,
        "transaction.timeout.ms": 10000,
    }


@pytest.mark.parametrize(
    ("login", "password"),
    [
        ("sasl.username: ada\nsasl.password : a=b", "a=b"),
        ("sasl.username ada\nsasl.password caf\\u00e9\\\\", "café\\"),
        (r'sasl.jaas.config=PlainLoginModule required username\="ada" password\="a\:b\\"c";', 'a:b"c'),
        ("sasl.username=ada\nsasl.password=a\\\\b", "a\\\\b"),  # librdkafka's file has no escapes
    ],
)
def test_properties_as_java_writes_them(tmp_path, login, password):
    (tmp_path / "k").write_text(f"security.protocol=SASL_SSL\n{login}\n")
    settings = Topic(URL, config=tmp_path / "k")._settings
    assert (settings["sasl.username"], settings["sasl.password"]) == ("ada", password)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nhunter2", "line 2 of .* is not name=value"),
        ("isolation.level=hunter2", "isolation.level would break delivery"),
        ("transactional.id=hunter2", "transactional.id would break delivery"),
        ("sasl.pasword=hunter2", "did you mean sasl.password"),
        ("ssl.truststore.location=hunter2.jks", "give it as PEM, in ssl.ca.location"),
        ("sasl.password=hunter2", "needs the Kafka setting security.protocol"),
        ("security.protocol=hunter2", "must be one of"),
        ("security.protocol=SASL_SSL\nsasl.password=hunter2", "sasl.username and sasl.password"),
        ("session.timeout.ms=hunter2", "whole number"),
        ("ssl.key.location=hunter2", "names no file"),
    ],
)
def test_bad_settings_are_named_but_not_quoted(tmp_path, text, message):
    (tmp_path / "k").write_text(text)
    with pytest.raises(StreamError, match=message) as caught:
        Topic(URL, config=tmp_path / "k")
    assert "hunter2" not in str(caught.value).replace(str(tmp_path), "")


def test_credentials_in_a_url_are_not_echoed():
    with pytest.raises(StreamError, match="takes no credentials") as caught:
        Topic("kafka://ada:hunter2@host/topic")
    assert "hunter2" not in str(caught.value)


def test_output_must_be_another_topic_of_the_same_cluster(nowhere):
    source = f"kafka://{nowhere}/events"
    with pytest.raises(StreamError, match="is the input"):
        run(Digest, source, source)
    with pytest.raises(StreamError, match="same cluster"):
        run(Digest, source, f"kafka://{nowhere.replace('127.0.0.1', 'localhost')}/alerts")
