from edgestereo import PlaceIndex
from tests.support import ROOT, save, shifted_pair, succeed_json

INDEX_OF_0_1_0 = ROOT / "tests/fixtures/0.1.0/index"


# Its descriptor is both views' grey levels at 32x16, from 0 to 1.
TINY_MODEL = INDEX_OF_0_1_0 / "model.onnx"


CPU = "--backend", "onnxruntime"


FIELDS = "name,timestamp_s,x_m,room\n0,100,1.5,hall\n1,110,2.5,\"lab, 'east'\"\n2,500,3.5,yard\n"


def save_pairs(folder, names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        for side, view in zip(("left", "right"), shifted_pair(seed=seed), strict=True):
            save(folder / f"{side}/{name}.png", view)
    return folder


def files_of(folder, name):
    return [folder / f"{side}/{name}.png" for side in ("left", "right")]


def query(index, files, *options):
    return succeed_json("retrieve", "query", *files, "--index", index, *CPU, *options)["matches"]


def update(index, *arguments):
    """Run `retrieve index`, and return the counts that are not zero."""
    report = succeed_json("retrieve", "index", *arguments, "-o", index, "--model", TINY_MODEL, *CPU)
    return {key: count for key, count in report.items() if isinstance(count, int) and count}


def stored(index):
    """Return every entry as a match, by its folder's name and its own, such as `monday/0`."""
    with PlaceIndex(index, backend="onnxruntime") as places:
        matches = places.query(*shifted_pair(), k=1000)
    return {"/".join(m.left.removesuffix(".png").split("/")[-3::2]): m for m in matches}
