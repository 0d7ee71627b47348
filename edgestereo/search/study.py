"""Running a search: Algorithm 1 of the paper, with hard budgets."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import torch
from optuna.trial import FrozenTrial, TrialState
from torch import Tensor

from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.errors import InputError
from edgestereo.export.samples import calibration_samples
from edgestereo.formats.arrays import Size
from edgestereo.formats.cache import scratch_cache
from edgestereo.network.model import StereoNetwork, stack_views
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.search.evolution import Evolution
from edgestereo.search.latency import check_device, measure_latency_ms
from edgestereo.search.proxies import Proxies, measure_proxies
from edgestereo.search.ranking import Candidate, combined_score
from edgestereo.search.settings import SearchSettings
from edgestereo.search.space import FAMILIES
from edgestereo.search.storage import open_study

# FLOPs are stated for a KITTI pair.
_FLOPS_PIXELS = 1242 * 375
_BATCH = 2
_MAX_REFUSALS_IN_A_ROW = 40
_ENDED = (TrialState.COMPLETE, TrialState.PRUNED)


def proxy_batch(inputs: str, size: Size, seed: int, pairs: Path | None = None) -> Tensor:
    """As `stack_views` gives it."""
    if inputs == "noise":
        generator = torch.Generator().manual_seed(seed)
        return 127.5 * (
            1 + torch.randn(2 * _BATCH, 3, size.height, size.width, generator=generator)
        )
    if pairs:
        cuts = list(calibration_samples(size, _BATCH, pairs))
        views = [np.concatenate([each[side] for each in cuts]) for side in ("left", "right")]
    else:
        scenes = ProceduralScenes(size, size.width // 4, seed=seed)
        samples = [scenes[index] for index in range(_BATCH)]
        views = [np.stack([each.left for each in samples]), np.stack([e.right for e in samples])]
    return stack_views(*map(torch.from_numpy, views))


class Search:
    def __init__(self, study: optuna.Study, settings: SearchSettings, views: Tensor) -> None:
        self.study, self.settings, self._views = study, settings, views
        self.family = replace(
            FAMILIES[settings.family], evidence_confidence=settings.evidence_confidence
        )
        self._evolution = Evolution(self.family, settings.seed)

    def candidates(self) -> list[Candidate]:
        return [_candidate(each) for each in self.study.get_trials(False, _ENDED)]

    @property
    def _scored(self) -> int:
        return len(self.study.get_trials(False, (TrialState.COMPLETE,)))

    def spec_of(self, candidate: Candidate) -> ArchitectureSpec:
        return self.family.build(candidate.genes)

    def run(self, trials: int, report: Callable[[int], None] = lambda _: None) -> None:
        """Until the study holds so many scored candidates, whoever scored them."""
        refusals = 0
        if self._scored < trials:
            check_device(self.settings.timing)
        with scratch_cache():
            while (scored := self._scored) < trials:
                report(scored)
                refusals = 0 if self._try_one() else refusals + 1
                if refusals == _MAX_REFUSALS_IN_A_ROW:
                    raise self._budget_error()

    def _try_one(self) -> bool:
        settings, trial = self.settings, self.study.ask()
        genes = self._evolution.propose(trial.number, self.candidates())
        spec = self.family.build(genes)
        with torch.random.fork_rng(devices=[]):
            network = StereoNetwork(spec)
        parameters, latency_ms = network.parameter_count, None
        fits = parameters <= (settings.max_params or parameters)
        if fits and settings.timing:
            latency_ms = measure_latency_ms(spec, settings.timing)
            fits = latency_ms <= (settings.max_latency_ms or latency_ms)
        # As Optuna's parameters, the genes would cost a transaction each.
        measured = {"genes": genes, "parameters": parameters, "latency_ms": latency_ms}
        if not fits:
            trial.set_user_attr("measured", measured)
            self.study.tell(trial, state=TrialState.PRUNED)
            return False
        proxies = measure_proxies(network, self._views, _FLOPS_PIXELS, settings.seed)
        trial.set_user_attr("measured", measured | proxies._asdict())
        cost = latency_ms if settings.objective == "latency" and latency_ms else parameters
        self.study.tell(trial, combined_score(proxies, cost))
        return True

    def _budget_error(self) -> InputError:
        candidates = self.candidates()
        least = f"the smallest had {min(each.parameters for each in candidates):,} parameters"
        if times_ms := [each.latency_ms for each in candidates if each.latency_ms]:
            least += f", and the fastest took {min(times_ms):.3g} ms"
        return InputError(
            f"{_MAX_REFUSALS_IN_A_ROW} candidates in a row were over the budget: {least}. "
            "Raise --max-params or --max-latency-ms, in a new folder."
        )


def _candidate(trial: FrozenTrial) -> Candidate:
    measured = trial.user_attrs["measured"]
    scored = trial.state == TrialState.COMPLETE
    proxies = Proxies(*map(measured.get, Proxies._fields)) if scored else None
    sizes = measured["parameters"], measured["latency_ms"]
    return Candidate(trial.number, measured["genes"], *sizes, proxies, trial.value)


@contextmanager
def open_search(
    settings: SearchSettings, folder: Path, url: str | None = None, pairs: Path | None = None
) -> Iterator[Search]:
    family = FAMILIES[settings.family]
    views = proxy_batch(settings.inputs, family.proxy_size, settings.seed, pairs)
    if pairs:
        digest = hashlib.sha256(views.numpy().tobytes()).hexdigest()
        settings = settings.model_copy(update={"inputs_sha256": digest})
    name = f"search-{settings.family}"
    settings = settings.model_copy(update={"evidence_confidence": family.evidence_confidence})
    with open_study(folder, url, name, settings, ["maximize"], {"evidence_confidence"}) as (
        study,
        stored,
    ):
        yield Search(study, stored, views)
