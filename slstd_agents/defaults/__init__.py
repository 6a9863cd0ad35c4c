"""Every tuned number. Each module names the study that chose its numbers.

The seeds that the manual reports, from 100 up, were used in no tuning.
Defaults follow from the sizes of the spaces and the family of the model, never from an env's name.
These modules hold numbers only, so any layer may read them.
"""

from enum import Enum, auto
from typing import NamedTuple


class Family(Enum):
    """The kinds of model that need different defaults."""

    KERNEL = auto()  # linear, with centres that are placed by the data
    RANDOM_FEATURES = auto()
    FIXED_BASIS = auto()  # linear, on a grid or on the user's features
    NETWORK = auto()
    SQUASHED_NETWORK = auto()  # with a tanh output
    CUSTOM = auto()  # any function of θ
    TABLE = auto()

    @property
    def is_linear(self) -> bool:
        return self not in (Family.NETWORK, Family.SQUASHED_NETWORK, Family.CUSTOM)

    @property
    def is_standardized_basis(self) -> bool:
        """Whether its features are many and alike, because we scale and lay them out."""
        return self in (Family.KERNEL, Family.RANDOM_FEATURES)


class Sizes(NamedTuple):
    """All that defaults know of a task."""

    observed: int  # numbers in an observation
    inputs: int  # the same, with one for each value of a discrete part
    actions: int


class ModelTraits(NamedTuple):
    """All that defaults know of a model."""

    family: Family
    parameters: int
    output_weights: int  # of each output; 0 if no weights scale the values
    needs_data: bool  # to scale its inputs
    prior: float | None  # the variance of a parameter, if the model knows its own
