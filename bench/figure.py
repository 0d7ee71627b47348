"""Plots of frame rate by device, and of accuracy against frame rate (the paper's Figure 4)."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.records import Results, Timing, all_timings
from edgestereo.errors import InputError
from edgestereo.formats.figures import drawing

log = logging.getLogger(__name__)

_PREFERRED_SET = "KITTI 2015"
_MARKERS = "os^DvP*X"
_ByDevice = dict[str, dict[str, Timing]]  # and then by model


def draw_figure(sweeps: Sequence[Results], file_format: str) -> bytes:
    """Plot each model's fastest row on each device, at the size that most rows have."""
    timings = all_timings(sweeps)
    if not timings:
        raise InputError("No case in these results ran, so there is nothing to draw.")
    size, *others = (size for size, _ in Counter(each.case.size for each in timings).most_common())
    if others:
        left_out = ", ".join(map(str, others))
        log.warning("The figure is of %s, and leaves out the rows at %s.", size, left_out)
    timings = [each for each in timings if each.case.size == size]
    names = dict.fromkeys(each.metrics.identity.name for each in timings)
    colours = {name: f"C{index}" for index, name in enumerate(names)}
    fastest = _fastest(timings)
    scored = _fastest([each for each in timings if each.metrics.accuracy])
    height_inches = max(3.6, 1.2 + 0.3 * sum(1 + len(models) for models in fastest.values()))
    with drawing((12 if scored else 7, height_inches), file_format) as (figure, content):
        axes = figure.subplots(1, 2 if scored else 1, squeeze=False)[0]
        _draw_rates(axes[0], fastest, colours)
        axes[0].set_title(f"Frame rate at {size}, host to host")
        if scored:
            _draw_accuracy(axes[1], scored, colours)
    return content.getvalue()


def _fastest(timings: list[Timing]) -> _ByDevice:
    fastest: _ByDevice = {}
    for each in timings:
        models, name = fastest.setdefault(each.device, {}), each.metrics.identity.name
        models[name] = max(each, models.get(name, each), key=lambda one: one.metrics.host.fps)
    return fastest


def _bar_label(timing: Timing) -> str:
    identity = timing.metrics.identity
    notes = [identity.backend, identity.precision]
    notes += [f"{identity.iterations} iters"] if identity.iterations else []
    notes += ["untrained"] if identity.untrained else []
    notes += ["disturbed"] if find_disturbances(timing) else []
    return f"{timing.metrics.host.fps:.3g}  ({', '.join(filter(None, notes))})"


def _log_rate_axis(axes: Any) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    low, high = axes.get_xlim()
    axes.xaxis.set_minor_formatter("{x:g}" if high < 12 * low else "")
    axes.set_xlabel("Frames a second")
    axes.spines[["top", "right"]].set_visible(False)


def _draw_rates(axes: Any, timings: _ByDevice, colours: dict[str, str]) -> None:
    labels: list[str] = []
    rates = [each.metrics.host.fps for models in timings.values() for each in models.values()]
    axes.set_xlim(min(rates) / 2, max(rates) * (2 * max(rates) / min(rates)) ** 0.8 * 2)
    for device, models in timings.items():
        axes.text(0.01, len(labels), device, transform=axes.get_yaxis_transform(), weight="bold")
        labels.append("")
        for model, timing in models.items():
            bars = axes.barh(len(labels) - 0.2, timing.metrics.host.fps, color=colours[model])
            axes.bar_label(bars, [_bar_label(timing)], padding=3, fontsize=8)
            labels.append(model)
    axes.set_yticks([row - 0.2 for row in range(len(labels))], labels)
    axes.tick_params(left=False)
    axes.set_ylim(len(labels) - 0.5, -0.7)
    _log_rate_axis(axes)


def _draw_accuracy(axes: Any, timings: _ByDevice, colours: dict[str, str]) -> None:
    scored = [each.metrics for models in timings.values() for each in models.values()]
    names = [name for metrics in scored for name in metrics.accuracy]
    name = _PREFERRED_SET if _PREFERRED_SET in names else names[0]
    for marker, (device, models) in zip(cycle(_MARKERS), timings.items()):
        axes.scatter([], [], marker=marker, color="grey", label=f" {device}")
        for model, timing in models.items():
            if accuracy := timing.metrics.accuracy.get(name):
                point = timing.metrics.host.fps, accuracy.bad_percent
                axes.scatter(*point, marker=marker, color=colours[model], s=50)
    # Names beside the points would overlap, since a model is as accurate on every device.
    for model in dict.fromkeys(metrics.identity.name for metrics in scored):
        axes.plot([], [], color=colours[model], linewidth=6, label=f" {model}")
    axes.set_xscale("log")
    axes.margins(0.25)
    axes.set(title=f"Accuracy on {name} (lower is better)", ylabel="Bad pixels, %")
    axes.legend(fontsize=8)
    _log_rate_axis(axes)
