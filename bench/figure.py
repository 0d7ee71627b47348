"""The paper's Figure 4: frame rate by device, and accuracy against frame rate."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.records import Figures, Results
from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size
from edgestereo.formats.figures import drawing

log = logging.getLogger(__name__)

_PREFERRED_SET = "KITTI 2015"
_MARKERS = "os^DvP*X"


class _Point(NamedTuple):
    device: str
    size: Size
    figures: Figures
    disturbed: bool

    @property
    def model(self) -> str:
        return self.figures.identity.name

    @property
    def setup(self) -> str:
        identity = self.figures.identity
        iterations = f"{identity.iterations} iters" if identity.iterations else None
        untrained = "untrained" if identity.untrained else None
        disturbed = "disturbed" if self.disturbed else None
        return ", ".join(
            filter(None, (identity.backend, identity.precision, iterations, untrained, disturbed))
        )


def draw_figure(sweeps: Sequence[Results], file_format: str) -> bytes:
    """Each model's fastest row on each device, at the size that most rows have."""
    points = [
        _Point(
            results.device(row.figures),
            row.case.size,
            row.figures,
            bool(find_disturbances(results, row)),
        )
        for results in sweeps
        for row in results.rows
        if row.figures
    ]
    if not points:
        raise InputError("No case in these results ran, so there is nothing to draw.")
    sizes = [point.size for point in points]
    size = max(dict.fromkeys(sizes), key=sizes.count)
    if others := [str(each) for each in dict.fromkeys(sizes) if each != size]:
        log.warning("The figure is of %s, and leaves out the rows at %s.", size, ", ".join(others))
    points = [point for point in points if point.size == size]
    colours = {name: f"C{i}" for i, name in enumerate(dict.fromkeys(each.model for each in points))}
    fastest = _fastest(points)
    scored = _fastest([point for point in points if point.figures.accuracy])
    height_inches = max(3.6, 1.2 + 0.3 * (len(fastest) + len({each.device for each in fastest})))
    with drawing((12 if scored else 7, height_inches), file_format) as (figure, content):
        axes = figure.subplots(1, 2 if scored else 1, squeeze=False)[0]
        _draw_rates(axes[0], fastest, colours)
        axes[0].set_title(f"Frame rate at {size}, host to host")
        if scored:
            _draw_accuracy(axes[1], scored, colours)
    return content.getvalue()


def _fastest(points: list[_Point]) -> list[_Point]:
    by_rate = sorted(points, key=lambda point: point.figures.host.fps)
    best = {(point.device, point.model): point for point in by_rate}
    return [best[key] for key in dict.fromkeys((point.device, point.model) for point in points)]


def _log_rate_axis(axes: Any) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    low, high = axes.get_xlim()
    axes.xaxis.set_minor_formatter("{x:g}" if high < 12 * low else "")
    axes.set_xlabel("Frames a second")
    axes.spines[["top", "right"]].set_visible(False)


def _draw_rates(axes: Any, points: list[_Point], colours: dict[str, str]) -> None:
    labels: list[str] = []
    rates = [point.figures.host.fps for point in points]
    axes.set_xlim(min(rates) / 2, max(rates) * (2 * max(rates) / min(rates)) ** 0.8 * 2)
    for device in dict.fromkeys(point.device for point in points):
        axes.text(0.01, len(labels), device, transform=axes.get_yaxis_transform(), weight="bold")
        labels.append("")
        for point in points:
            if point.device == device:
                fps = point.figures.host.fps
                bars = axes.barh(len(labels) - 0.2, fps, color=colours[point.model])
                axes.bar_label(bars, [f"{fps:.3g}  ({point.setup})"], padding=3, fontsize=8)
                labels.append(point.model)
    axes.set_yticks([place - 0.2 for place in range(len(labels))], labels)
    axes.tick_params(left=False)
    axes.set_ylim(len(labels) - 0.5, -0.7)
    _log_rate_axis(axes)


def _draw_accuracy(axes: Any, points: list[_Point], colours: dict[str, str]) -> None:
    names = [name for point in points for name in point.figures.accuracy]
    name = _PREFERRED_SET if _PREFERRED_SET in names else names[0]
    for index, device in enumerate(dict.fromkeys(point.device for point in points)):
        marker = _MARKERS[index % len(_MARKERS)]
        axes.scatter([], [], marker=marker, color="grey", label=f" {device}")
        for point in points:
            if point.device == device and name in point.figures.accuracy:
                place = point.figures.host.fps, point.figures.accuracy[name].bad_percent
                axes.scatter(*place, marker=marker, color=colours[point.model], s=50)
    # Names beside the points would overlap, since a model is as accurate on every device.
    for model in dict.fromkeys(point.model for point in points):
        axes.plot([], [], color=colours[model], linewidth=6, label=f" {model}")
    axes.set_xscale("log")
    axes.margins(0.25)
    axes.set(title=f"Accuracy on {name} (lower is better)", ylabel="Bad pixels, %")
    axes.legend(fontsize=8)
    _log_rate_axis(axes)
