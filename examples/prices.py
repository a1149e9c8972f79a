"""Price flats from a raw table with text columns, beside river's forest, on clean rows and on dirty ones."""

import random
from statistics import mean

from river import compose, forest, preprocessing

from streamrobust.datasets import Corrupted
from streamrobust.ensemble import BoostedRegressor

PER_SQUARE_METRE = {"centre": 7000, "harbour": 5200, "hills": 4100, "north": 2900, "airport": 2200}
CONDITIONS = {"new": 1.2, "good": 1.0, "worn": 0.75}


def flats(count):
    """Yield made-up listings. A high floor is worth more with a lift, and less without one."""
    rng = random.Random(0)
    for _ in range(count):
        flat = {"district": rng.choice([*PER_SQUARE_METRE]), "condition": rng.choice([*CONDITIONS])}
        flat |= {"area": round(rng.lognormvariate(4.2, 0.4)), "floor": rng.randrange(9)}
        flat["lift"] = rng.choice(["yes", "no"])
        height = 1 + flat["floor"] * (0.02 if flat["lift"] == "yes" else -0.04)
        price = flat["area"] * PER_SQUARE_METRE[flat["district"]] * CONDITIONS[flat["condition"]] * height
        yield flat, round(price * rng.lognormvariate(0, 0.05), -3)


def error(model, seen, true):
    """Price each true flat, then learn the row that was seen. The first half does not count."""
    errors = []
    for event, (flat, price) in zip(seen, true, strict=True):
        errors.append(abs(model.predict_one(flat) - price))
        model.learn_one(*event)
    return mean(errors[len(errors) // 2 :])


clean = list(flats(2000))
dirty = list(Corrupted(clean, targets=0.05, cells=0.02, seed=0))
encoder = compose.SelectType(int, float) + (compose.SelectType(str) | preprocessing.OneHotEncoder())
models = {"streamrobust": BoostedRegressor(seed=0), "river's forest": encoder | forest.ARFRegressor(seed=0)}

print(f"{'Mean error':16}{'clean':>12}{'dirty':>12}")
for name, model in models.items():
    print(f"{name:16}", *(f"{error(model.clone(), seen, clean):12,.0f}" for seen in (clean, dirty)), sep="")
