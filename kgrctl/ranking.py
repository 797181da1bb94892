"""For plug-ins: filtered ranks and calibration."""

from .inference.ranking import CALIBRATION_SAMPLE, RANKS, RELIABILITY, Ranks, calibrate, rank

__all__ = ["CALIBRATION_SAMPLE", "RANKS", "RELIABILITY", "Ranks", "calibrate", "rank"]
