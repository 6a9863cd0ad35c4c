"""Models of a value function: parameters and an observation in, one value per action out."""

from slstd_agents.models.bases import (
    Fourier,
    Lookup,
    Nystroem,
    RandomFeatures,
    Raw,
    RBFGrid,
    TileCoding,
)
from slstd_agents.models.custom import Custom
from slstd_agents.models.linear import Linear, feature_map
from slstd_agents.models.model import Model
from slstd_agents.models.network import MLP
from slstd_agents.models.spiral import Spiral
from slstd_agents.models.table import Table

__all__ = [
    "MLP",
    "Custom",
    "Fourier",
    "Linear",
    "Lookup",
    "Model",
    "Nystroem",
    "RBFGrid",
    "RandomFeatures",
    "Raw",
    "Spiral",
    "Table",
    "TileCoding",
    "feature_map",
]
