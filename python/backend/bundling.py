"""Builds with maturin, once the two programs and their libraries are in the package."""

import subprocess
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    subprocess.run(["make", "-C", Path(__file__).parents[2], "bundle"], check=True)
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
