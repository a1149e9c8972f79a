"""Learn from labels that come long after their events.

A taxi's fare must be quoted when the trip starts, but it is known only when the trip ends, and one meter in
ten sends nonsense. The same from a shell:

    streamrobust learn trips.jsonl --target fare --id trip
"""

import json
import random
import statistics
import tempfile
from pathlib import Path

import pyarrow.parquet

from streamrobust.monitor import Learner
from streamrobust_connectors import run

TRIPS = 5000
BASE_FARES = {"taxi": 3.0, "van": 7.0, "limousine": 20.0}


def simulate(path: Path) -> dict[str, float]:
    """Write the starts and ends of trips in the order in which they happen, and return the true fares."""
    rng, events, fares = random.Random(0), [], {}
    for minute in range(TRIPS):
        trip, km, car = f"T{minute}", rng.gammavariate(2, 4), rng.choice(list(BASE_FARES))
        fares[trip] = BASE_FARES[car] + 2 * km + rng.gauss(0, 0.5)
        metered = fares[trip] if rng.random() > 0.1 else rng.choice([0, -9999, 100 * fares[trip]])
        events.append((minute, {"trip": trip, "km": km, "car": car}))
        events.append((minute + 5 + 3 * km, {"trip": trip, "fare": metered}))
    events.sort(key=lambda timed: timed[0])
    path.write_text("".join(json.dumps(event) + "\n" for _, event in events))
    return fares


def main() -> None:
    learner = Learner(target="fare", id="trip")
    with tempfile.TemporaryDirectory() as folder:
        fares = simulate(Path(folder, "trips.jsonl"))
        run(learner, Path(folder, "trips.jsonl"), Path(folder, "quotes.parquet"))
        quotes = pyarrow.parquet.read_table(Path(folder, "quotes.parquet")).to_pylist()
    print(*learner.summary(), sep="\n")
    errors = [abs(quote["prediction"] - fares[quote["id"]]) for quote in quotes[-1000:]]
    print(
        f"The last 1,000 quotes miss the true fare by {statistics.mean(errors):.2f}; noise alone gives 0.40."
    )


if __name__ == "__main__":
    main()
