from .banded_estimator import BandedRidgeCV as BandedRidgeCV
from .estimators import PCA as PCA
from .estimators import RidgeCV as RidgeCV
from .rank_correlation import kendall_tau as kendall_tau
