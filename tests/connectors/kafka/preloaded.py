"""Imported once by the process that commands are forked from, which spares each some seconds of start-up."""

import pyarrow as pa

import streamrobust.cli  # noqa: F401
from streamrobust.monitor import Monitor
from streamrobust_connectors import transform
from streamrobust_connectors.kafka import client_confluent, client_python  # noqa: F401

from . import commands  # noqa: F401

list(transform(Monitor(key="device", emit="all"), pa.table({"device": ["a"], "rpm": [1.0]})))
