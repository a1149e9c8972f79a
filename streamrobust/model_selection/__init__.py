"""Online choice among candidate models, by a loss that outliers do not decide."""

from .tournament import TournamentClassifier, TournamentRegressor

__all__ = ["TournamentClassifier", "TournamentRegressor"]
