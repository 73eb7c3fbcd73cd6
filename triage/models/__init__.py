"""The catalogue, and the kinds of input."""

from triage.models.catalogue import catalogue
from triage.models.inputs import find_models, open_model
from triage.models.model import Model, TorchSource

__all__ = ["Model", "TorchSource", "catalogue", "find_models", "open_model"]
