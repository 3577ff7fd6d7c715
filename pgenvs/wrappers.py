"""Other sensors for any pgenvs env, single or vector."""

from .envs.wrappers import HistoryObservation, ImageObservation, LidarObservation

__all__ = ["HistoryObservation", "ImageObservation", "LidarObservation"]
