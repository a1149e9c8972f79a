"""python -m benchmarks.papers [--data FOLDER] [NAME ...]: run experiments and rewrite their results."""

import argparse
import re
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.papers import classification, discrepancy, means, regression
from benchmarks.papers.figures import save_figure

RESULTS = Path(__file__).parent / "results"
MODULES = (means, classification, regression, discrepancy)
GENERATED = {run.__name__: run for module in MODULES for run in module.GENERATED}
REAL = {run.__name__: run for module in MODULES for run in module.REAL}


def markdown(rows):
    lines = [("Quantity", "Published", "Ours"), ("---",) * 3, *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def publish(page, name, text):
    """Replace what stands between the experiment's two markers."""
    between = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: text, page.read_text("utf-8"), count=1), "utf-8")


def main():
    experiments = GENERATED | REAL
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__.split(": ")[1])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(experiments)}")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help=f"needed by: {', '.join(REAL)}")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in experiments:
            parser.error(f"no experiment is called {name}; choose from {', '.join(experiments)}")
        if name in REAL and not arguments.data:
            parser.error(f"{name} needs --data")

    for name in arguments.names or (experiments if arguments.data else GENERATED):
        started = time.process_time()
        try:
            with threadpool_limits(1):
                text = markdown(REAL[name](arguments.data) if name in REAL else GENERATED[name]())
        except FileNotFoundError as error:
            parser.error(str(error))
        print(f"{name} ({time.process_time() - started:.0f} s of CPU)\n\n{text}", flush=True)
        figure = f"{name}.png"
        if save_figure(RESULTS / figure):
            text += f"\n![Figure of the {name} experiment]({figure})\n"
        publish(RESULTS / "README.md", name, text)


if __name__ == "__main__":
    main()
