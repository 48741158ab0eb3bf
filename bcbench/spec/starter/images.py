"""The dataset entry and the extractors of a starter spec for images."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bcbench.spec.starter.lines import format_path, format_setting


def format_image_entry(data: Path, guessed_settings: dict[str, Any], spec_directory: Path) -> list[str]:
    """Return the lines of the dataset entry, given what `guess_settings` returned for `data`."""
    path = format_path(Path(guessed_settings.get("path", data)), spec_directory)
    entry = {"source": "images"} | guessed_settings | {"path": path}
    has_class_directories = entry["source"] == "images" and "path" not in guessed_settings and data.is_dir()
    comments = {
        "label": "the directory level that names the class" if has_class_directories else "",
        "group": "a guess: no name shows a patient" if entry.get("group") == "none" else "a guess: the patient",
    }
    lines = [format_setting(key, value, comments.get(key, "")) for key, value in entry.items() if value is not None]
    if entry["source"] == "images" and "group" not in entry:
        lines.append("# If a patient has several images, say where the path names the patient:")
        lines.append(r"# group: {pattern: 'patient(\d+)'}")
    return lines


def format_image_extractors() -> str:
    """Return the `extractors` section: a pretrained network if the `deep` extra is installed, and otherwise texture."""
    if find_spec("timm") is None:
        return "extractors:\n  haralick: {}                 # texture; the `deep` extra adds pretrained networks\n\n"
    return "extractors:\n  resnet18: {kind: backbone, model: resnet18.a1_in1k}   # frozen; downloaded on first use\n\n"
