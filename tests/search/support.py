"""Options and readers that the search tests share."""

import csv

from edgestereo.search.proxies import (
    Proxies,
)
from edgestereo.search.ranking import Candidate

QUICK = "--family", "zero-rt", "--threads", 1, "--inputs", "noise"


def history(folder):
    with (folder / "history.csv").open() as file:
        return list(csv.DictReader(file))


def candidate(number, proxies, score=0.0, genes=None):
    return Candidate(number, genes, 1000 + number, None, proxies and Proxies(*proxies), score)
