"""Debian's Prometheus and VictoriaMetrics on loopback, filled with history."""

import json
import subprocess
import time
import urllib.request
from contextlib import suppress

from streamrobust_connectors.kafka.broker import free_port
from tests.connectors.servers import tool, wait_until


def spelt(name, labels):
    return name + "{" + ",".join(f"{label}={json.dumps(value)}" for label, value in labels.items()) + "}"


class _Database:
    """`history` lists each series as its name, its labels, its times in seconds and its values."""

    def __init__(self, folder, history):
        self.address, self._folder, self._history = f"127.0.0.1:{free_port()}", folder, history
        self.url, self._process = f"prometheus://{self.address}", None

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _run(self, command, ready):
        self._process = subprocess.Popen(command, cwd=self._folder)
        wait_until(lambda: self.request(ready) is not None)

    def request(self, path, body=None):
        with suppress(OSError), urllib.request.urlopen(f"http://{self.address}{path}", body) as answer:
            return answer.read()
        return None


class Prometheus(_Database):
    """It scrapes the `target` five times a second, and keeps the labels that it finds there."""

    def __init__(self, folder, history, target=None):
        super().__init__(folder, history)
        job = {"job_name": "shop", "honor_labels": True, "static_configs": [{"targets": [target]}]}
        self._config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job] if target else []}

    def __enter__(self):
        (self._folder / "prometheus.yml").write_text(json.dumps(self._config))
        with (self._folder / "history").open("w") as file:
            for name, labels, times, values in self._history:
                series = spelt(name, labels)
                file.writelines(f"{series} {value} {at}\n" for at, value in zip(times, values, strict=True))
            file.write("# EOF\n")
        fill = ["tsdb", "create-blocks-from", "--max-block-duration=1000h", "openmetrics", "history", "data"]
        subprocess.run([tool("promtool"), *fill], cwd=self._folder, check=True, capture_output=True)
        self.start()
        return self

    def start(self, *flags):
        flags += (f"--web.listen-address={self.address}", "--log.level=error")
        self._run(
            [tool("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", *flags],
            "/-/ready",
        )


class VictoriaMetrics(_Database):
    def __enter__(self):
        flags = [f"-httpListenAddr={self.address}", "-storageDataPath=data", "-loggerLevel=ERROR"]
        self._run([tool("victoria-metrics"), *flags], "/health")
        self.url += "/prometheus"
        lines = [
            {
                "metric": {"__name__": name} | labels,
                "values": list(values),
                "timestamps": [1000 * at for at in times],
            }
            for name, labels, times, values in self._history
        ]
        self.request("/api/v1/import", "\n".join(map(json.dumps, lines)).encode())

        def has_all():
            self.request("/internal/force_flush")
            return self.request("/api/v1/export?match[]={__name__=~'.%2B'}").count(b"\n") >= len(lines)

        wait_until(has_all)
        time.sleep(1)  # its index is searched from a copy that it renews each second
        return self
