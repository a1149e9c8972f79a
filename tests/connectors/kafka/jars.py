"""Download the jars that the tests need, ahead of them: `python -m tests.connectors.kafka.jars`."""

from importlib.metadata import version

from streamrobust_connectors.kafka.broker import fetch_jars


def spark_jars():
    """Return Spark's Kafka source, and those of its dependencies that Spark does not bring itself."""
    folder = fetch_jars("spark-kafka", [f"org.apache.spark:spark-sql-kafka-0-10_2.13:{version('pyspark')}"])
    return [str(jar) for pattern in ("*kafka*", "commons-pool2-*") for jar in folder.glob(pattern)]


if __name__ == "__main__":
    print(fetch_jars(), *spark_jars(), sep="\n")
