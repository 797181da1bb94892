"""For plug-ins: typed options."""

from .pipeline.options import (
    FALLBACK,
    LARGEST,
    Config,
    DeviceConfig,
    Option,
    TrainingConfig,
    flag,
    option,
    options,
    read_options,
    read_toml,
)

__all__ = [
    "FALLBACK",
    "LARGEST",
    "Config",
    "DeviceConfig",
    "Option",
    "TrainingConfig",
    "flag",
    "option",
    "options",
    "read_options",
    "read_toml",
]
