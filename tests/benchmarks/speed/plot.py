"""Latency against offered load, a panel for each workload."""

from collections import defaultdict

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

CAPTION = "Solid: p50. Dashed: p99. Cross: not sustained. Kestra's load is a reference, not its ceiling."


def plot(rounds, file):
    panels = defaultdict(lambda: defaultdict(list))
    for each in sorted(rounds, key=lambda each: each.offered):
        panels[each.workload][each.engine].append(each)
    colours = {engine: f"C{place}" for place, engine in enumerate(sorted({each.engine for each in rounds}))}
    figure = Figure(figsize=(max(9, 4.5 * len(panels)), 4.5), layout="constrained")
    figure.supxlabel(CAPTION, fontsize="small")
    for axes, workload in zip(figure.subplots(1, len(panels), squeeze=False)[0], sorted(panels), strict=True):
        axes.set(title=workload, xscale="log", yscale="log", xlabel="offered, a second", ylabel="latency, ms")
        for engine, series in panels[workload].items():
            _draw(axes, engine, series, colours[engine])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 3)))
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(file)


def _draw(axes, engine, series, colour):
    held, missed = ([each for each in series if each.is_sustained is kind] for kind in (True, False))
    loads = [each.offered for each in held]
    axes.plot(loads, [each.p50_ms for each in held], "o-", color=colour, label=engine)
    axes.plot(loads, [each.p99_ms for each in held], ".--", color=colour, alpha=0.6)
    axes.plot([each.offered for each in missed], [each.p50_ms for each in missed], "x", color=colour)
