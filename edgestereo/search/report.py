"""The results of a search: its history as CSV, the winning architecture and a plot."""

import math
from pathlib import Path
from typing import Any

from edgestereo.formats.figures import drawing
from edgestereo.formats.files import write_atomically
from edgestereo.formats.spreadsheet import encode_csv
from edgestereo.network.architecture_file import ArchitectureFile
from edgestereo.search import verification
from edgestereo.search.proxies import Proxies
from edgestereo.search.ranking import Candidate, rank_candidates
from edgestereo.search.study import Search

BEST_NAME = "best.json"
_COLUMNS = (
    *("trial", "status", "rank", "rank_score", "score", *Proxies._fields),
    *("parameters", "flops", "latency_ms", *verification.VerificationResult._fields, "spec"),
)


def write_results(folder: Path, history_csv: str, best: ArchitectureFile, plot_png: bytes) -> None:
    files = {"history.csv": history_csv.encode(), BEST_NAME: best.encode(), "plot.png": plot_png}
    write_atomically({folder / name: content for name, content in files.items()})


class SearchReport:
    def __init__(self, search: Search) -> None:
        self._search, self.candidates = search, search.candidates()
        self.ranking = rank_candidates(self.candidates)
        self._ranks = {each.candidate.number: rank for rank, each in enumerate(self.ranking)}
        self.budget = verification.last_budget(search)
        self.verified = verification.verification_results(search, self.budget)
        scored = [each.candidate for each in self.ranking]
        self.trained = [each for each in scored if each.number in self.verified]
        self.trained.sort(key=lambda each: self.verified[each.number])
        self.winner = (self.trained or scored)[0]
        self.roles = {
            "winner": self.winner,
            "best by rank": scored[0],
            "best by score": max(scored, key=lambda each: each.score or 0),
        }
        if self.candidates[0].genes == search.family.start:
            self.roles["start"] = self.candidates[0]

    def row(self, candidate: Candidate) -> dict[str, Any]:
        number, proxies = candidate.number, candidate.proxies
        row: dict[str, Any] = {"trial": number, "status": "scored" if proxies else "over budget"}
        row |= {"parameters": candidate.parameters, "latency_ms": candidate.latency_ms}
        if proxies:
            rank, score = self._ranks[number], candidate.score or 0
            row |= {"rank": rank + 1, "rank_score": self.ranking[rank].rank_score}
            row |= {"score": score if math.isfinite(score) else None, **proxies._asdict()}
            row |= {"flops": round(10**proxies.complexity)}
        return row | (self.verified[number]._asdict() if number in self.verified else {})

    def summary(self) -> dict[str, Any]:
        return {
            "settings": self._search.settings.model_dump(mode="json", exclude_none=True),
            "scored": len(self.ranking),
            "over_budget": len(self.candidates) - len(self.ranking),
            **{role.replace(" ", "_"): self.row(each) for role, each in self.roles.items()},
            "verification": self.budget
            and {
                "budget": self.budget.model_dump(exclude_none=True),
                "trained": len(self.trained),
                "correlations": verification.correlations(self.ranking, self.verified),
            },
        }

    def write(self, folder: Path) -> None:
        spec_of = self._search.spec_of
        rows = [
            self.row(each) | {"spec": spec_of(each).model_dump_json(exclude_none=True)}
            for each in self.candidates
        ]
        best = ArchitectureFile(found_by=self.summary(), architecture=spec_of(self.winner))
        write_results(folder, encode_csv(_COLUMNS, rows), best, self._plot())

    def _plot(self) -> bytes:
        by_latency = self._search.settings.objective == "latency"
        cost = ("latency_ms", "Latency, ms") if by_latency else ("parameters", "Parameters")
        rank_score = "rank_score", "Rank score (Equation 9)"
        panels = [
            (("trial", "Trial"), ("score", "Combined score (Equation 8)")),
            (cost, rank_score),
        ]
        if self.trained:
            panels.append((rank_score, ("bad_percent", f"Bad pixels after {self.budget}, %")))
        with drawing((4.5 * len(panels), 4), "png") as (figure, content):
            for axes, (x, y) in zip(figure.subplots(1, len(panels)), panels, strict=True):
                self._scatter(axes, x[0], y[0])
                axes.set(xlabel=x[1], ylabel=y[1])
            entries = figure.axes[0].get_legend_handles_labels()
            figure.legend(*entries, loc="outside lower center", ncols=4)
            figure.suptitle(f"{self._search.settings.family}: {len(self.ranking)} candidates")
        return content.getvalue()

    def _scatter(self, axes: Any, x: str, y: str) -> None:
        def draw(candidates: list[Candidate], **style: Any) -> None:
            points = [(row.get(x), row.get(y)) for row in map(self.row, candidates)]
            if known := [point for point in points if None not in point]:
                axes.scatter(*zip(*known, strict=True), **style)

        draw(self.candidates, s=10, color="grey")
        for index, (role, candidate) in enumerate(self.roles.items()):
            style = {"marker": "os^D"[index], "s": 160 if index == 0 else 60, "facecolors": "none"}
            draw([candidate], label=role, edgecolors=f"C{index}", linewidths=1.5, **style)
