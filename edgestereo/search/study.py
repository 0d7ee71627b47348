"""The search loop: Algorithm 1 of the RAFT-StereoZero paper, with hard budgets."""

from collections.abc import Callable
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
from edgestereo.training.loop import Progress

_FLOPS_PIXELS = 1242 * 375  # FLOPs are reported for a KITTI pair
_BATCH = 2
_MAX_REJECTIONS_IN_A_ROW = 40
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


def proxy_batch(inputs: str, size: Size, seed: int, pairs: Path | None = None) -> Tensor:
    """Return the batch on which candidates are scored, laid out as by `stack_views`."""
    if inputs == "noise":
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(2 * _BATCH, 3, size.height, size.width, generator=generator)
        return 127.5 * (1 + noise)
    if pairs:
        crops = list(calibration_samples(size, _BATCH, pairs))
        views = [np.concatenate([each[side] for each in crops]) for side in ("left", "right")]
    else:
        scenes = ProceduralScenes(size, size.width // 4, seed=seed)
        samples = [scenes[index] for index in range(_BATCH)]
        views = [np.stack([each.left for each in samples]), np.stack([e.right for e in samples])]
    return stack_views(*map(torch.from_numpy, views))


class Search:
    def __init__(self, study: optuna.Study, settings: SearchSettings, views: Tensor) -> None:
        self.study, self.settings, self._views = study, settings, views
        family = FAMILIES[settings.family]
        self.family = replace(family, evidence_confidence=settings.evidence_confidence)
        self._evolution = Evolution(self.family, settings.seed)

    def candidates(self) -> list[Candidate]:
        return [_candidate(each) for each in self.study.get_trials(False, _FINISHED)]

    def spec_of(self, candidate: Candidate) -> ArchitectureSpec:
        return self.family.build(candidate.genes)

    def run(self, trials: int, report: Callable[[Progress], None]) -> None:
        """Add candidates until the study holds `trials` scored ones, counting other workers'."""
        rejections = 0
        with scratch_cache():
            while (scored := len(self.study.get_trials(False, (TrialState.COMPLETE,)))) < trials:
                check_device(self.settings.timing)
                report(Progress(scored / trials, f"{scored} of {trials} candidates scored"))
                rejections = 0 if self._run_trial() else rejections + 1
                if rejections == _MAX_REJECTIONS_IN_A_ROW:
                    raise self._budget_error()

    def _run_trial(self) -> bool:
        """Propose and score a candidate. Return False if it was over budget."""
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
        # One attribute holds all genes. As Optuna parameters, each would cost a transaction.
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
            f"{_MAX_REJECTIONS_IN_A_ROW} candidates in a row were over the budget: {least}. "
            "Raise --max-params or --max-latency-ms, in a new folder."
        )


def _candidate(trial: FrozenTrial) -> Candidate:
    measured = trial.user_attrs["measured"]
    scored = trial.state == TrialState.COMPLETE
    proxies = Proxies(*map(measured.get, Proxies._fields)) if scored else None
    sizes = measured["parameters"], measured["latency_ms"]
    return Candidate(trial.number, measured["genes"], *sizes, proxies, trial.value)
