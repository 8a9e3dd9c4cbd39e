"""Row-wise transforms from a batch's columns to the features that are clustered."""

from kdask.preprocessing.transforms.base import PreprocessingConfig, Transform
from kdask.preprocessing.transforms.components import Components
from kdask.preprocessing.transforms.cyclic import Cyclic
from kdask.preprocessing.transforms.dense import Densify
from kdask.preprocessing.transforms.impute import Impute
from kdask.preprocessing.transforms.logarithm import Logarithm
from kdask.preprocessing.transforms.missing_codes import MissingCodes
from kdask.preprocessing.transforms.normalize import NormalizeCounts, NormalizeZScore
from kdask.preprocessing.transforms.one_hot import OneHot
from kdask.preprocessing.transforms.sphere import Sphere

# In the order in which they apply. Each is fitted on the output of the preceding ones.
TRANSFORMS: tuple[type[Transform], ...] = (
    Densify,
    MissingCodes,
    Logarithm,
    Impute,
    NormalizeCounts,
    NormalizeZScore,
    Sphere,
    OneHot,
    Cyclic,
    Components,
)

__all__ = ["TRANSFORMS", "PreprocessingConfig", "Transform"]
