"""Every fit of a grid search fails."""

from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2).fit([[float("nan")]] * 4, [0, 1, 2, 3])
