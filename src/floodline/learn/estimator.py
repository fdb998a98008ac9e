"""What every method is: a scikit-learn classifier that can also become a model file."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from floodline.errors import InputError
from floodline.learn.examples import Indexes, Layout
from floodline.learn.results import Round
from floodline.model.predictor import Predictor, Probabilities
from floodline.model.preparation import Step, Values, prepare

_MOST_WORDS = 12  # of a text column that get a column each


class MethodFailedError(InputError):
    """A method that learned nothing usable. That is reported, never scored."""


class Rows(NamedTuple):
    values: Values
    classes: Indexes
    weights: NDArray[np.float64] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """What `train` knows beyond the arrays. A method works without it."""

    layout: Layout = field(default_factory=Layout)
    validation: Rows | None = None  # never trained on; its classes are values of `y`
    threads: int = 1


class Method(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Settings are keyword arguments. A subclass fits its preparation and model, predicts, and exports."""

    is_quick: ClassVar[bool] = False  # cheap enough to fit once for each fold, side by side
    is_floor: ClassVar[bool] = False  # it may predict one class
    threshold_rule: ClassVar[Literal["budget", "f1", "even"]] = (
        "f1"  # on flow tables, unless one is asked for
    )

    random_state: int

    def fit(
        self,
        X: ArrayLike,  # noqa: N803 (scikit-learn's name)
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        context: Context | None = None,
    ) -> Self:
        values, labels = validate_data(self, X, y, dtype=np.float32, ensure_all_finite="allow-nan")
        check_classification_targets(labels)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("training needs two classes or more, and the rows hold one class")
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, values)
        context = context or Context()
        if context.validation:
            known = np.isin(context.validation.classes, self.classes_)
            validation = Rows(*(None if each is None else each[known] for each in context.validation))  # type: ignore[arg-type]
            validation = validation._replace(classes=np.searchsorted(self.classes_, validation.classes))
            context = replace(context, validation=validation)
        self.preparation_: list[Step] = []
        self.rounds_: list[Round] = []
        self.notes_: list[str] = []
        if texts := context.layout.texts:
            common = tuple(_commonest(values[..., column]) for column in texts)
            values = self._prepare_with(Step("one_hot", texts, common), values)
        self._fit(Rows(values, classes, weights), context)
        return self

    def predict_proba(self, X: ArrayLike) -> Probabilities:  # noqa: N803
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, dtype=np.float32, ensure_all_finite="allow-nan")
        return self._probabilities(prepare(self.preparation_, values))

    def predict(self, X: ArrayLike) -> NDArray[Any]:  # noqa: N803
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]  # type: ignore[no-any-return]

    def export(self) -> Predictor:
        """The same predictions, without the libraries that trained it."""
        check_is_fitted(self)
        return Predictor(tuple(self.preparation_), self._graph())

    def _prepare_with(self, step: Step, values: Values) -> Values:
        """Add a fitted step to the preparation, and apply it."""
        self.preparation_.append(step)
        return prepare([step], values)

    def _validation(self, context: Context) -> Rows | None:
        """The validation rows, prepared as far as the training rows are."""
        rows = context.validation
        return rows and rows._replace(values=prepare(self.preparation_, rows.values))

    def _fit(self, rows: Rows, context: Context) -> None:
        raise NotImplementedError

    def _probabilities(self, prepared: Values) -> Probabilities:
        raise NotImplementedError

    def _graph(self) -> bytes:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.poor_score = self.is_floor
        return tags


def _commonest(codes: Values) -> tuple[float, ...]:
    found, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    return tuple(found[np.argsort(-counts, kind="stable")[:_MOST_WORDS]].tolist())
