"""Run many draws, and count those that break a promise. Saved draws are not repeated."""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

from benchmarks.promises.checks import broken_promises, is_only_a_forecast
from benchmarks.promises.jobs import Job
from benchmarks.promises.runs import tune


def outcome_of(seed, folder):
    """Return the kind of the draw's answer, and the promises that it breaks."""
    job = Job.draw(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "The model failed")
        try:
            run = tune(job, folder)
        except ValueError as error:
            if "trials failed" in "".join(getattr(error, "__notes__", [])):
                return "none", []
            raise
        if run is None:
            return "none", []
        return "forecast" if is_only_a_forecast(run) else "measured", broken_promises(job, run)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first draw")
    parser.add_argument("--out", type=Path, default=Path("results/promises"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    counts = {kind: [0, 0] for kind in ("measured", "forecast", "none")}
    for seed in range(args.first, args.first + args.draws):
        if not (saved := args.out / f"{seed}.json").exists():
            with tempfile.TemporaryDirectory() as folder:
                saved.write_text(json.dumps(outcome_of(seed, Path(folder))))
        kind, broken = json.loads(saved.read_text())
        counts[kind][0] += 1
        counts[kind][1] += bool(broken)
        for text in broken:
            print(f"draw {seed} ({kind}), {text}", flush=True)
    for kind, (draws, broken) in counts.items():
        print(f"answer {kind}: {draws} draws, of which {broken} break a promise")


if __name__ == "__main__":
    main()
