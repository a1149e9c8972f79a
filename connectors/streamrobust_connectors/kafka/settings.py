"""Client settings as providers hand them out, for librdkafka or for Java, brought to librdkafka's names.

The client library is given all others too, and says which it has no use for.
No error quotes a value or a whole line, since any of them may hold a password.
"""

import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from ..protocol import StreamError

Config = Mapping[str, str | int] | str | os.PathLike[str] | None

ENVIRONMENT_PREFIX = "STREAMROBUST_KAFKA_"
MISSPELT_SIMILARITY = 0.9  # No other setting of librdkafka or of Java is so like one that is known here.

_DEFAULTS = {
    "client.id": "streamrobust",
    # A dead worker's partitions wait for both of these.
    "session.timeout.ms": "10000",
    "transaction.timeout.ms": "10000",
}
_ALIASES = {
    "compression.codec": "compression.type",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
    "ssl.truststore.certificates": "ssl.ca.pem",
}
_JAAS_OPTIONS = {
    "username": "sasl.username",
    "password": "sasl.password",
    "clientId": "sasl.oauthbearer.client.id",
    "clientSecret": "sasl.oauthbearer.client.secret",
    "scope": "sasl.oauthbearer.scope",
    "oauth.client.id": "sasl.oauthbearer.client.id",
    "oauth.client.secret": "sasl.oauthbearer.client.secret",
    "oauth.scope": "sasl.oauthbearer.scope",
    "oauth.token.endpoint.uri": "sasl.oauthbearer.token.endpoint.url",
}
_CHOICES = {
    "security.protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl.mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"),
    "compression.type": ("none", "gzip", "snappy", "lz4", "zstd"),
    "ssl.endpoint.identification.algorithm": ("https", "none"),
    "enable.ssl.certificate.verification": ("true", "false"),
    "check.crcs": ("true", "false"),
}
# Delivery rests on these. None stands for a setting that each worker must choose for itself.
_REQUIRED = {
    "auto.commit.enable": "false",
    "enable.auto.commit": "false",
    "enable.idempotence": "true",
    "group.instance.id": None,
    "group.protocol": "classic",
    "isolation.level": "read_committed",
    "transactional.id": None,
}
# The URL, the flags or the connector decide these, and another value would gain nothing.
_DECIDED_ELSEWHERE = re.compile(
    r"bootstrap\.servers|metadata\.broker\.list|client\.dns\.lookup|(request\.required\.)?acks|"
    r"group\.id|auto\.offset\.reset|allow\.auto\.create\.topics|enable\.partition\.eof|partition.*|"
    r"(message\.send\.max\.)?retries|max\.in\.flight.*|(delivery|message|socket)\.timeout\.ms|"
    r"batch\.size|message\.max\.bytes|max\.poll\.records|queue\.buffering\..*|queuing\.strategy|"
    r"schema\.registry\..*"
)
_NOT_WORTH_A_NOTICE = {"bootstrap.servers", "acks", "client.dns.lookup", "basic.auth.credentials.source"}
_REGISTRY = re.compile(
    r"(?:schema\.registry\.)?(basic\.auth\.user\.info|bearer\.auth\..*)|schema\.registry\.(ssl\.(?:ca|certificate|key)\..*)"
)
_JAVA_ONLY = re.compile(
    r"sasl\.(jaas|login)\..*|ssl\.(truststore\..*|keystore\.type)|basic\.auth\.cred.*|.*serializer"
)
_KNOWN = {*_DEFAULTS, *_ALIASES, *_ALIASES.values(), *_JAAS_OPTIONS.values(), *_CHOICES, *_REQUIRED} | {
    *(f"ssl.{file}.location" for file in ("ca", "certificate", "crl", "key", "keystore", "truststore")),
    *("ssl.key.password", "sasl.jaas.config", "basic.auth.user.info", "max.poll.interval.ms"),
}
_SECRET = re.compile(r"password|passphrase|secret|\.pem$|user\.info|\.token$|oauthbearer\.config")


class Secret(str):
    """Text that stays hidden when a client logs its configuration."""

    def __repr__(self) -> str:
        return "'***'"


class Settings(NamedTuple):
    """What to give the Kafka client and the schema registry's, and the names that were passed over."""

    client: dict[str, Any]
    registry: dict[str, Any]
    unused: list[str]


def read_settings(config: Config) -> Settings:
    """Take a dict or a properties file, and the environment's settings over those."""
    given = config if isinstance(config, Mapping) else _read_file(Path(config)) if config else {}
    merged = _DEFAULTS | _translated(given) | _translated(_read_environment())
    settings = Settings({}, {}, [])
    for name, value in merged.items():
        if name in _REQUIRED:
            _check_required(name, value)
        elif match := _REGISTRY.fullmatch(name):
            settings.registry[match[1] or match[2]] = _parsed(name, value)
        elif name in _NOT_WORTH_A_NOTICE:
            continue
        elif _DECIDED_ELSEWHERE.fullmatch(name) or _JAVA_ONLY.fullmatch(name):
            settings.unused.append(name)
        elif name not in _KNOWN and (near := get_close_matches(name, _KNOWN, 1, MISSPELT_SIMILARITY)):
            raise StreamError(f"{name} is not a Kafka setting: did you mean {near[0]}?")
        else:
            settings.client[name] = _parsed(name, value)
    _complete_login(settings.client)
    return settings


def _read_file(path: Path) -> dict[str, str]:
    try:
        lines = enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1)
    except OSError as error:
        raise StreamError(f"cannot read the Kafka settings in {path}: {error.strerror}") from None
    except UnicodeError:
        raise StreamError(f"the Kafka settings in {path} are not UTF-8 text") from None
    settings, is_java = {}, False
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith(("#", "!")):
            continue
        if not (match := re.fullmatch(r"\s*([\w.-]+)(?:\s*([=:])|\s)(.*)", line)):
            raise StreamError(f"line {number} of {path} is not name=value")
        name, value = match[1], match[3].strip()
        while value.endswith("\\") and not name.endswith(".password"):  # goes on in the next line
            value = value[:-1] + next(lines, (0, ""))[1].strip()
        settings[name] = value
        is_java |= match[2] != "=" or bool(_JAVA_ONLY.fullmatch(name) or re.search(r"\\[=:]", value))
    # To librdkafka a backslash is a character like any other.
    return {name: _unescaped(value) for name, value in settings.items()} if is_java else settings


def _unescaped(value: str) -> str:
    """Undo the escapes of Java's properties files."""
    return re.sub(r"\\(?:([=:#! \\])|u([0-9a-fA-F]{4}))", lambda it: it[1] or chr(int(it[2], 16)), value)


def _read_environment() -> dict[str, str]:
    ours = (
        variable
        for variable, value in os.environ.items()
        if variable.startswith(ENVIRONMENT_PREFIX) and value
    )
    return {it.removeprefix(ENVIRONMENT_PREFIX).lower().replace("_", "."): os.environ[it] for it in ours}


def _translated(given: Mapping[str, str | int]) -> dict[str, str]:
    """Put Java's settings under librdkafka's names."""
    settings = {_ALIASES.get(name, name): str(value) for name, value in given.items()}
    if settings.get("ssl.endpoint.identification.algorithm") == "":
        settings["ssl.endpoint.identification.algorithm"] = "none"
    settings = _jaas_options(settings.pop("sasl.jaas.config", "")) | settings
    for store, pem_names in {"truststore": ["ca"], "keystore": ["certificate", "key"]}.items():
        kind = settings.pop(f"ssl.{store}.type", "").upper()
        if not (location := settings.get(f"ssl.{store}.location")):
            continue
        if kind == "PEM" or location.endswith(".pem"):
            settings = {f"ssl.{name}.location": location for name in pem_names} | settings
        if f"ssl.{pem_names[0]}.location" in settings:
            del settings[f"ssl.{store}.location"]
        elif store == "truststore" or kind == "JKS" or location.endswith(".jks"):
            raise StreamError(
                f"ssl.{store}.location names a store that only Java reads: "
                f"give it as PEM, in {' and '.join(f'ssl.{name}.location' for name in pem_names)}"
            )
    return settings


def _jaas_options(text: str) -> dict[str, str]:
    """Read the options of a login module, as in `PlainLoginModule required username="ada" ...;`."""
    pairs = re.findall(r"""([\w.]+)\s*=\s*(?:(["'])((?:\\.|.)*?)\2|([^\s;]+))""", text)
    options = {name: re.sub(r"\\(.)", r"\1", quoted or bare) for name, _, quoted, bare in pairs}
    settings = {_JAAS_OPTIONS[name]: value for name, value in options.items() if name in _JAAS_OPTIONS}
    extensions = [f"{name[10:]}={value}" for name, value in options.items() if name.startswith("extension_")]
    return settings | ({"sasl.oauthbearer.extensions": ",".join(extensions)} if extensions else {})


def _check_required(name: str, value: str) -> None:
    if value.lower() != (required := _REQUIRED[name]):
        remedy = f"leave it out, or set it to {required}" if required else "leave it out"
        raise StreamError(f"the Kafka setting {name} would break delivery: {remedy}")


def _parsed(name: str, value: str) -> str | int:
    if name.endswith(".pem"):  # a properties file spells its line ends, or has none
        value = re.sub(r"\s*(-----[A-Z ]+-----)\s*", r"\n\1\n", value.replace("\\n", "\n")).lstrip()
    if _SECRET.search(name):
        return Secret(value)
    if name.endswith((".ms", ".bytes")):
        if not value.removeprefix("-").isdecimal():
            raise StreamError(f"the Kafka setting {name} must be a whole number")
        return int(value)
    if name.endswith(".location") and value != "probe" and not (value and Path(value).exists()):
        raise StreamError(f"the Kafka setting {name} names no file")
    if name in _CHOICES:
        for choice in _CHOICES[name]:
            if choice.lower() == value.lower():
                return choice
        raise StreamError(f"the Kafka setting {name} must be one of {', '.join(_CHOICES[name])}")
    return value


def _complete_login(settings: dict[str, Any]) -> None:
    if not settings.get("security.protocol", "").startswith("SASL"):
        if secrets := sorted(settings.keys() & {"sasl.password", "sasl.oauthbearer.client.secret"}):
            raise StreamError(
                f"{secrets[0]} needs the Kafka setting security.protocol=SASL_SSL or SASL_PLAINTEXT"
            )
        return
    mechanism = settings.setdefault("sasl.mechanism", "PLAIN")
    if mechanism == "OAUTHBEARER" and "sasl.oauthbearer.token.endpoint.url" in settings:
        settings.setdefault("sasl.oauthbearer.method", "oidc")
    if mechanism.startswith(("PLAIN", "SCRAM")) and not settings.keys() >= {"sasl.username", "sasl.password"}:
        raise StreamError("SASL needs the Kafka settings sasl.username and sasl.password")
