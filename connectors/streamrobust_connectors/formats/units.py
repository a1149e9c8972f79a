"""Numbers with units, as Grafana writes them into its CSV: `310 ms`, `2.40 s`, `1.2 GiB`, `20.9 °C`.

It picks the prefix cell by cell, so each value is brought to the unit with no prefix. A word that is not
known as a unit leaves its cell as text, since `3 Main` may be an address.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

_DECIMAL = {"p": 1e-12, "n": 1e-9, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "K": 1e3}
_DECIMAL |= {prefix: 1000.0**power for power, prefix in enumerate("MGTPE", 2)}
_BINARY = {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTPE", 1)}
_COUNTS = {"": 1.0, "K": 1e3, "Mil": 1e6, "M": 1e6, "Bil": 1e9, "B": 1e9, "Tri": 1e12, "T": 1e12}
_PREFIXED = "A Ah B B/s b b/s bps Bps F g H Hz J L p/s Pa s V VA VAr W Wh Ω bar"
_PLAIN = "°C °F ° %H dB dBm fps km/h m m/s mph ppb ppm psi rpm lux"
_RATES = "c/m c/s io/s iops ops ops/m ops/s rd/m rd/s req/m req/s reqps wr/m wr/s evt/s msg/s rec/s rows/s"
_LENGTHS = {"min": 60.0, "hour": 3600.0, "day": 86_400.0, "week": 604_800.0, "year": 31_536_000.0}

# By the text after the digits. A count has its suffix before a rate's space, as in `1.2K req/s`.
_FACTORS = {
    f" {prefix}{unit}": factor
    for unit in _PREFIXED.split()
    for prefix, factor in (_DECIMAL | _BINARY).items()
}
_FACTORS |= {f" {unit}": 1.0 for unit in _PLAIN.split()} | {"°C": 1.0, "°F": 1.0, "°": 1.0}
_FACTORS |= {" mm": 1e-3, " cm": 1e-2, " km": 1e3, " hPa": 100.0}
_FACTORS |= {f" {name}{plural}": factor for name, factor in _LENGTHS.items() for plural in ("", "s")}
_FACTORS |= {f" {word}": _COUNTS[word] for word in ("K", "Mil", "Bil", "Tri")}
_FACTORS |= {f"{word} {unit}": factor for word, factor in _COUNTS.items() for unit in _RATES.split()}
_CELL = r"^\s*(?P<digits>[-+]?[0-9]+(?:\.[0-9]+)?)(?P<unit>[^0-9.].*?)\s*$"
_ANY_UNIT = re.compile(_CELL).match


def without_units(cells: pa.Array) -> pa.Array:
    """Spell the cells that have a known unit as plain numbers. All others become null.

    >>> without_units(pa.array(["310 ms", "2.40 s", "1.5 KiB", "1.2K req/s", "3 Main"])).to_pylist()
    ['0.31', '2.4', '1536', '1200', None]
    """
    digits, unit = pc.extract_regex(cells, _CELL).flatten()
    scale = pa.array(list(_FACTORS.values())).take(pc.index_in(unit, pa.array(list(_FACTORS))))
    values = digits.cast(pa.float64())
    scaled = pc.if_else(
        pc.less(scale, 1), pc.divide(values, pc.round(pc.divide(1, scale))), pc.multiply(values, scale)
    )
    return scaled.cast(pa.string())


def has_unit(cell: str) -> bool:
    return bool((match := _ANY_UNIT(cell)) and match["unit"] in _FACTORS)
