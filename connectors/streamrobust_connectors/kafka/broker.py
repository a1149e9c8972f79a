"""A throwaway Apache Kafka broker on loopback, for trying things out and for tests."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from ..protocol import StreamError
from .connection import Connection
from .errors import log
from .topic import Topic

HOST = "127.0.0.1"
ARTIFACTS = ("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36")
START_SECONDS = 120  # a few on an idle machine

_JVM = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")  # quick to start, and small
_CLUSTER_ID = "streamrobustThrowawayA"  # any 16 bytes in base 64
_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "num.partitions": "4",
    # One node holds the only copy of everything.
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # Let a dead worker be replaced as soon as its own timeouts allow.
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "500",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "250",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
}


def missing_tools() -> str | None:
    """Say why no broker can be started here, if so."""
    needed = {"java": "Java 17 or later"} | ({} if _cache("kafka", ARTIFACTS).exists() else {"mvn": "Maven"})
    missing = [name for command, name in needed.items() if not shutil.which(command)]
    return f"a throwaway Kafka broker needs {' and '.join(missing)} on the PATH" if missing else None


def fetch_jars(name: str = "kafka", artifacts: Sequence[str] = ARTIFACTS) -> Path:
    """Return the cached folder of these Maven artifacts and all they need, downloading them once."""
    folder = _cache(name, artifacts)
    if folder.exists():
        return folder
    dependency = (
        "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    )
    log.info("downloading %s to %s", artifacts[0], folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        Path(work, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>streamrobust</groupId>"
            f"<artifactId>{name}</artifactId><version>1</version><dependencies>"
            + "".join(dependency.format(*artifact.split(":")) for artifact in artifacts)
            + "</dependencies></project>"
        )
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=jars"]
        _run_tool(f"Maven could not download {artifacts[0]}", ["mvn", "-B", "-q", *goal], work)
        if not folder.exists():
            Path(work, "jars").rename(folder)
    return folder


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


class Broker:
    """One node that runs inside a `with` block and then deletes its data.

    Parameters
    ----------
    port
        The port for clients; any free one by default.
    listeners
        More ports, by security protocol.
    properties
        More broker settings, or other values for its own.
    """

    def __init__(
        self,
        *,
        port: int | None = None,
        listeners: Mapping[str, int] | None = None,
        properties: Mapping[str, str] | None = None,
    ) -> None:
        self.port = port or free_port()
        self._listeners = {"PLAINTEXT": self.port, **(listeners or {})}
        self._properties = dict(properties or {})
        self._process: subprocess.Popen[bytes] | None = None

    def url(self, topic: str) -> str:
        return f"kafka://{HOST}:{self.port}/{topic}"

    def create(self, topic: str, partitions: int | None = None) -> None:
        """Create a topic, by default of four partitions, unless it exists."""
        with Connection(Topic(self.url(topic))) as connection:
            connection.destination(topic, partitions)

    def __enter__(self) -> Self:
        if reason := missing_tools():
            raise StreamError(reason)
        if _taken(self.port):
            raise StreamError(f"port {self.port} is already in use")
        self._java = ["java", *_JVM, "-cp", str(fetch_jars() / "*")]
        self._folder = Path(tempfile.mkdtemp(prefix="streamrobust-kafka-"))
        try:
            self._format()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._folder)

    def _format(self) -> None:
        controller = free_port()
        public = ",".join(f"{name}://{HOST}:{port}" for name, port in self._listeners.items())
        protocols = ",".join(f"{name}:{name}" for name in self._listeners)
        properties = _PROPERTIES | {
            "log.dirs": "data",
            "listeners": f"{public},CONTROLLER://{HOST}:{controller}",
            "advertised.listeners": f"{public},CONTROLLER://{HOST}:{controller}",
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
            "controller.quorum.bootstrap.servers": f"{HOST}:{controller}",
        }
        properties |= self._properties
        lines = [f"{name}={value}\n" for name, value in properties.items()]
        (self._folder / "server.properties").write_text("".join(lines))
        tool = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID]
        tool += ["--standalone"] if "controller" in properties["process.roles"] else []
        _run_tool("Kafka could not start", [*self._java, *tool, "-c", "server.properties"], self._folder)

    def start(self) -> None:
        """Start the broker on the data it has, and wait until it serves clients."""
        path = self._folder / "broker.log"
        with path.open("wb") as output:
            command = [*self._java, "kafka.Kafka", "server.properties"]
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS
        while "Kafka Server started" not in (text := path.read_text(errors="replace")):
            if not self.running or time.monotonic() > deadline:
                raise StreamError(f"Kafka could not start: {_first_error(text)}")
            time.sleep(0.1)

    def stop(self) -> None:
        """Shut the broker down, and keep its data for `start`.

        It is not killed: a lone node of Kafka 4.4 that starts after a crash drops the markers of the
        transactions that were open, and they then hang.
        """
        if self._process:
            self._process.terminate()
            self._process.wait()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None


def _cache(name: str, artifacts: Sequence[str]) -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return root / "streamrobust" / f"{name}-{artifacts[0].rpartition(':')[2]}"


def _taken(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return True
    return False


def _run_tool(failure: str, command: Sequence[str], folder: str | Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise StreamError(f"{failure}: {_first_error(done.stdout + done.stderr)}")


def _first_error(output: str) -> str:
    lines = output.strip().splitlines() or ["it gave no reason"]
    return next((line for line in lines if "error" in line.lower().split("=")[0]), lines[-1]).strip()
