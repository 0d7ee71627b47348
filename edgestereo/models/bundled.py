"""The bundled models: a checkpoint and an any-size ONNX file for each name."""

from pathlib import Path

BUNDLED_MODELS = ("zero", "zero-rt")
DEFAULT_MODEL = "zero"
_FOLDER = Path(__file__).with_name("weights")


def bundled_path(name: str, suffix: str = ".safetensors") -> Path:
    return _FOLDER / (name + suffix)


def is_bundled(path: Path) -> bool:
    return path.parent == _FOLDER
