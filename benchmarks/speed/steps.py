"""Time a step, the acquisition and the sampler beside their peers, and measure memory."""

import itertools
import multiprocessing
import re
from functools import partial
from pathlib import Path
from statistics import mean, median

from gpytorch.kernels import RBFKernel

from benchmarks.manual import table
from benchmarks.saved import cases
from benchmarks.speed import batched_loop, synthetic
from benchmarks.speed.recount import recount
from benchmarks.speed.timing import medians_in_turn, seconds, timings
from fabolas_botorch import EntropySearchPerCost, FabolasModel, Scale, Tuner, fit_mcmc

SIZES = [(50, 2), (200, 10), (2000, 10)]  # trials and parameters
REPEATS = 16  # steps, of which the median counts


def our_step(trials, dims, device, **options):
    """Return a function that takes a step of the tuner."""
    options = {"min_fraction": synthetic.MIN_FRACTION, "seed": 0, "device": device} | options
    tuner, frame = Tuner(synthetic.space(dims), **options), synthetic.frame(trials, dims)
    if "scales" in options:
        frame = frame.assign(scale_rows=frame.fraction, scale_width=2 ** (frame.index % 3))
    tuner.add(frame.assign(attr_latency=0.1 + frame.param_x0 * frame.fraction**0.3))

    def step():
        trial = tuner.ask()
        rows = trial.scales.get("rows", trial.fraction)
        latency = 0.1 + trial.config["x0"] * rows**0.3
        tuner.tell(trial, *synthetic.objective(trial.config, rows), attrs={"latency": latency})
        return tuner.best_config

    return step


def optuna_step(trials, dims):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0))
    ranges = {name: optuna.distributions.FloatDistribution(0, 1) for name in synthetic.space(dims)}
    for row in synthetic.frame(trials, dims).itertuples(index=False):
        params = dict(zip(ranges, row, strict=False))
        study.add_trial(optuna.create_trial(params=params, distributions=ranges, value=row.loss))

    def step():
        trial = study.ask(ranges)
        study.tell(trial, synthetic.objective(trial.params, 1.0)[0])
        return study.best_params

    return step


def steps(device, sizes, peer=True):
    """Optuna's GP takes most of a minute for a step at 2,000 trials, so it is left out there."""
    for trials, dims in sizes:
        both = [our_step(trials, dims, device)]
        both += [optuna_step(trials, dims)] if peer and trials < 1000 else []
        ours, *theirs = medians_in_turn(both, device, REPEATS)
        beside = [f"; Optuna's GP {1000 * t:,.0f} ms; ratio {ours / t:.2f}" for t in theirs]
        yield (
            f"a step at {trials:,} trials, {dims} parameters",
            f"{1000 * ours:.0f} ms{''.join(beside)}",
        )


def other_steps(device, dims=8, trials=50):
    """Time each other kind of step beside a plain one. They take turns, for fair ratios."""

    def with_rbf(X, loss):
        return FabolasModel.for_losses(X, loss, covar_module=RBFKernel(ard_num_dims=dims))

    frame = synthetic.frame(20 * 500, dims)
    scales = {"rows": Scale((synthetic.MIN_FRACTION, 1.0), 16), "width": Scale([1, 2, 4], 64)}
    kinds = {
        "with an RBF kernel": {"model": with_rbf},
        "with 20 earlier runs of 500 trials": {"earlier": [frame[i::20] for i in range(20)]},
        "with a limit": {"limits": {"latency": 0.5}},
        "with two scales and a distant target": {"scales": scales, "min_fraction": None},
    }
    others = {name: our_step(trials, dims, device, **kind) for name, kind in kinds.items()}
    others["of the README's loop"] = batched_loop.warm_step(1, dims, trials, device)
    plain, *times = medians_in_turn(
        [our_step(trials, dims, device), *others.values()], device, REPEATS
    )
    for name, taken in zip(others, times, strict=True):
        yield f"a step {name}", f"{taken / plain:.1f} times a plain one"


def acquisition_function(device, members, representers, draws, fantasies):
    return EntropySearchPerCost(
        *synthetic.ensembles(50, 2, members, device),
        synthetic.bounds(2).to(device),
        num_representers=representers,
        num_samples=draws,
        num_fantasies=fantasies,
        seed=0,
    )


def acquisition(device, candidates):
    acqf = acquisition_function(device, 8, 50, 512, 12)
    X = synthetic.points(candidates, 2, seed=1).to(device)
    few, chunk = X[: min(candidates // 16, 1024)], 256 if X.is_cuda else 1

    def textbook():
        return recount(acqf.model, acqf.representers, few, 512, 12, chunk)

    ours = len(X) / median(timings(lambda: acqf(X[:, None]), device, 5))
    theirs = len(few) / median(timings(textbook, device, 3))
    yield (
        "acquisition values a second",
        f"{ours:,.0f}; recount {theirs:,.0f} ({ours / theirs:.0f}×)",
    )


def large_acquisition(device, candidates, *sizes):
    acqf = acquisition_function(device, *sizes)
    X = synthetic.points(candidates, 2, seed=1).to(device)[:, None]
    taken = median(timings(lambda: acqf(X), device, 7))
    shape = " × ".join(f"{n:,}" for n in (candidates, *sizes))
    yield f"acquisition at {shape}", f"{1000 * taken:.1f} ms"


def samples_per_second(device, **options):
    X, loss, _ = (part.to(device) for part in synthetic.observations(50, 2))
    model, reports = FabolasModel(X, loss), []
    taken = seconds(lambda: reports.append(fit_mcmc(model, seed=0, **options)), device)
    return reports[0].min_effective_sample_size / taken


def mcmc(device, chains, draws, *, nuts=False):
    ours = samples_per_second(
        device, num_chains=chains, num_draws=draws, warmup_steps=min(draws, 60)
    )
    text = f"{ours:,.0f}"
    if nuts:
        theirs = samples_per_second(device, method="nuts", num_draws=draws, warmup_steps=draws)
        text += f"; NUTS {theirs:.1f} ({ours / theirs:.0f}×)"
    yield f"smallest effective sample size a second, {chains} chains, warm-up included", text


def _step(device, trials, dims):
    return mean(timings(our_step(trials, dims, device), device, repeats=8))


def _many_candidates(device, count):
    acqf = acquisition_function(device, 8, 50, 512, 12)
    X = synthetic.points(count, 2, seed=1).to(device)[:, None]
    return seconds(lambda: acqf(X), device)


def _with_peak(function, *arguments):
    """`getrusage` would count the parent's peak as well."""
    taken = function(*arguments)
    kibibytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return taken, int(kibibytes) / 2**20


def memory(device, sizes, candidates):
    """Each in a new process, whose peak includes Python and torch."""
    jobs = {f"a step at {n:,} trials, {d} parameters": (_step, device, n, d) for n, d in sizes}
    jobs |= {f"{n:,} candidates in one call": (_many_candidates, device, n) for n in candidates}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = itertools.starmap(pool.apply, ((_with_peak, job) for job in jobs.values()))
        for name, (taken, peak) in zip(jobs, results, strict=True):
            yield f"{name}: time and peak memory", f"{taken:.2f} s, {peak:.2f} GiB"


SECTIONS = {
    "step": partial(steps, sizes=SIZES),
    "other-steps": other_steps,
    "acquisition": partial(acquisition, candidates=2048),
    "mcmc": partial(mcmc, chains=16, draws=100, nuts=True),
    "memory": partial(memory, sizes=SIZES[-1:], candidates=[100_000]),
}
CASES = cases(SECTIONS, ["cpu"])


def run(case, options):
    return {"rows": list(SECTIONS[case.problem](case.method))}


def tables(runs):
    return {"speed": table(["What", "Measured"], runs.rows.sum())}
