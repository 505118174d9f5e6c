"""Select the feature specification, the features and the parameters, by marginal likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb, log

import numpy as np

from stride_anova._typing import Floats
from stride_anova.oak.additive_kernel import AdditiveKernel
from stride_anova.oak.feature_specification import FeatureSpecification
from stride_anova.oak.likelihood import Gaussian, Hyperparameters
from stride_anova.oak.trust_region import MIN_ARD_WEIGHT, Optimum, minimize_trust_region
from stride_anova.oak.weak_pairs import compute_pair_score

_COARSE_SEARCH_ROWS = 500
# Each start is an ARD weight for all features, and the ratio of consecutive orders' variances.
_STARTS = ((0.25, 0.3), (10.0, 0.05), (0.05, 1.0))
_START_NOISE, _START_POOLED_VARIANCE = 0.1, 0.02
# Tolerances on the objective. Each parameter lowers it by about 0.5 from fitting noise alone.
_MIN_COARSE_TOLERANCE, _COARSE_TOLERANCE_PER_PARAMETER = 0.5, 0.02
_FINE_TOLERANCE_PER_PARAMETER = 1e-6
_SIMPLICITY_MARGIN = 2.0  # the cost by which a simpler specification may be worse and still win
_MULTISTART_FEATURES = 15  # a set of fewer features is fitted from every start
_MIN_INFORMATION = 0.3  # on a log ARD weight; a linear effect of 2 standard errors has about this
_RETAINED_FRACTION = 0.6  # of the features, in each round of elimination
_FEATURE_PENALTY = 1.0  # added to the cost for each selected feature, whose parameter is fitted
_MAX_COST_INCREASE = 10.0  # over the best cost, at which no smaller set of features is tried
_FORWARD_STEPS = 2  # the second step has a better estimate of the noise
_MIN_PAIR_Z_SCORE = 4.0  # of omitted interactions, at which all features are tried on all rows


@dataclass(frozen=True)
class _Candidate:
    """An optimum whose kernel has only the selected `features`. Candidates compare by `cost`."""

    features: list[int]
    optimum: Optimum
    cost: float  # the objective, plus the negative log prior of this set of features

    def __lt__(self, other: "_Candidate") -> bool:
        return self.cost < other.cost


@dataclass(frozen=True)
class Search:
    """The search for hyperparameters with one specification, on its first len(y) rows.

    The rows must be in random order, and a numeric y must be standardized.
    """

    specification: FeatureSpecification
    family: type[Gaussian]
    y: Floats
    max_order: int
    prior: bool
    is_fine: bool = False

    def run(self, alternatives: list[FeatureSpecification]) -> tuple[FeatureSpecification, Optimum]:
        """Optimize coarsely from several starts on the first rows, then from the best on all of y.

        The starts use `specification`. Each of `alternatives` is simpler, and is tried from the
        best optimum so far.
        """
        coarse = replace(self, y=self.y[:_COARSE_SEARCH_ROWS])
        all_features = list(range(len(self.specification.kernels)))
        best = dense = coarse._optimize_from_starts(all_features, _STARTS)
        if self.specification.pooled is not None:
            best = min(coarse._select_sparse_features(), dense)
        for specification in alternatives:
            simpler = replace(coarse, specification=specification)
            trial = simpler._optimize_from(best, best.features)
            if trial.cost < best.cost + _SIMPLICITY_MARGIN:
                best, coarse = trial, simpler
        final = replace(coarse, y=self.y, is_fine=len(self.y) <= _COARSE_SEARCH_ROWS)
        best = final._optimize_from(best, best.features)
        if not final.is_fine:  # more rows can reveal further effects and interactions
            best = final._select_forward(best, restart=False)
            if final._has_omitted_pairs(best):
                best = min(best, final._optimize_from(dense, all_features))
        parameters = final._get_warm_start(best, all_features, MIN_ARD_WEIGHT)
        return final.specification, best.optimum._replace(parameters=parameters)

    def _optimize_from(self, start: _Candidate, features: list[int]) -> _Candidate:
        """Optimize from `start`. Features that it lacks start at its smallest ARD weight."""
        kernels = start.optimum.parameters.kernel.features
        ard_weight = min(kernel.parameters[0] for kernel in kernels)
        return self._optimize_hyperparameters(
            features, self._get_warm_start(start, features, ard_weight)
        )

    def _optimize_from_starts(
        self, features: list[int], starts: Sequence[tuple[float, float]] = ()
    ) -> _Candidate:
        """Return the best optimum from `starts`, whose default depends on the feature count."""
        starts = starts or (_STARTS if len(features) < _MULTISTART_FEATURES else _STARTS[-1:])
        initial_parameters = (self._build_start(features, *start) for start in starts)
        return min(
            self._optimize_hyperparameters(features, parameters)
            for parameters in initial_parameters
        )

    def _get_warm_start(
        self, start: _Candidate, features: list[int], ard_weight: float
    ) -> Hyperparameters:
        """Return the parameters of `start` for `features`. Those that it lacks get `ard_weight`."""
        parameters = start.optimum.parameters
        kernels = {d: self.specification.get_kernel(d, ard_weight) for d in features}
        for d, fitted in zip(start.features, parameters.kernel.features, strict=True):
            if d in kernels:
                kernels[d] = kernels[d].with_parameters(fitted.parameters)
        return parameters._replace(kernel=replace(parameters.kernel, features=[*kernels.values()]))

    def _select_sparse_features(self) -> _Candidate:
        """Find the best subset of the features that are active in an optimum without the prior.

        The prior penalizes every inactive feature. If most features are irrelevant, those penalties
        exceed the gain in likelihood, and all features stay active.
        """
        kernels = self.specification.kernels
        features = list(range(len(kernels)))
        unpenalized = replace(self, prior=False)._optimize_from_starts(features, _STARTS[-1:])
        curvature = self._evaluate_likelihood(unpenalized).compute_derivatives()[1]
        feature_indices = np.repeat(features, [len(kernel.parameters) for kernel in kernels])
        information = np.bincount(feature_indices, curvature.diagonal()[: len(feature_indices)])
        active = np.flatnonzero(information >= min(_MIN_INFORMATION, information.max())).tolist()
        best = current = self._optimize_from_starts(active)
        # Some active features only fit noise, especially with few rows.
        while len(current.features) > 1 and current.cost < best.cost + _MAX_COST_INCREASE:
            count = int(_RETAINED_FRACTION * len(current.features))
            current = self._optimize_from_starts(self._find_strongest_features(current, count))
            best = min(best, current)
        best = self._select_forward(best, restart=True)
        while (count := len(best.features) - 1) > 0:  # backward elimination
            trial = self._optimize_from(best, self._find_strongest_features(best, count))
            if trial.cost >= best.cost:
                break
            best = trial
        return best

    def _select_forward(self, best: _Candidate, restart: bool) -> _Candidate:
        """Add the features whose main effects exceed the pooled ones, if that lowers the cost.

        With `restart`, each trial begins at the standard starts, and otherwise at `best`.
        """
        for _ in range(_FORWARD_STEPS):
            features = sorted(best.features + self._find_omitted_features(best))
            if features == best.features:
                break
            if restart:
                trial = self._optimize_from_starts(features)
            else:
                trial = self._optimize_from(best, features)
            if trial.cost >= best.cost:
                break
            best = trial
        return best

    def _has_omitted_pairs(self, candidate: _Candidate) -> bool:
        """Return whether the residuals show interactions, while some features have no kernel."""
        pooled = self.specification.pooled
        if pooled is None or len(candidate.features) == len(self.specification.kernels):
            return False
        score = compute_pair_score(pooled, self._evaluate_likelihood(candidate).weights)
        return score.gradient > _MIN_PAIR_Z_SCORE * score.information**0.5

    def _optimize_hyperparameters(self, features: list[int], start: Hyperparameters) -> _Candidate:
        # Two specifications can differ in their number of variance groups.
        likelihood = self._build_likelihood(features)
        variances = np.resize(start.pooled_variances, len(likelihood.pooled_grams))
        start, count = start._replace(pooled_variances=variances), len(start.kernel.parameters)
        coarse = max(_MIN_COARSE_TOLERANCE, _COARSE_TOLERANCE_PER_PARAMETER * count)
        tolerance = _FINE_TOLERANCE_PER_PARAMETER * count if self.is_fine else coarse
        optimum = minimize_trust_region(likelihood, start, tolerance, self.prior)
        # The set of all features has the same prior probability as a set of one.
        feature_count = len(self.specification.kernels)
        size = len(features) if len(features) < feature_count else 1
        cost = optimum.objective + log(comb(feature_count, size)) + _FEATURE_PENALTY * size
        return _Candidate(features, optimum, cost)

    def _find_omitted_features(self, candidate: _Candidate) -> list[int]:
        """Return the unselected features whose Bayes factor outweighs the prior odds against."""
        pooled, selected = self.specification.pooled, candidate.features
        unselected = [d for d in range(len(self.specification.kernels)) if d not in selected]
        if pooled is None or not unselected:
            return []
        fit = self._evaluate_likelihood(candidate)
        log_bayes_factors = pooled.compute_log_bayes_factors(fit.cholesky_factor, fit.weights)
        threshold = max(log(len(unselected) / len(selected)), 0) + _FEATURE_PENALTY
        return [d for d in unselected if log_bayes_factors[d] > threshold]

    def _find_strongest_features(self, candidate: _Candidate, count: int) -> list[int]:
        inputs = self._get_inputs(candidate.features)
        variances = candidate.optimum.parameters.kernel.compute_feature_variances(inputs)
        return sorted(candidate.features[d] for d in np.argsort(-variances, kind="stable")[:count])

    def _evaluate_likelihood(self, candidate: _Candidate) -> Gaussian:
        likelihood = self._build_likelihood(candidate.features)
        likelihood.evaluate(candidate.optimum.parameters)
        return likelihood

    def _build_likelihood(self, features: list[int]) -> Gaussian:
        grams = self.specification.get_pooled_grams(len(self.y))
        return self.family(self._get_inputs(features), self.y, grams)

    def _get_inputs(self, features: list[int]) -> Floats:
        return self.specification.inputs[features, : len(self.y)]

    def _build_start(self, features: list[int], ard_weight: float, ratio: float) -> Hyperparameters:
        """Return a start whose kernel has a prior variance of about 1, for any feature count."""
        weights = ratio ** np.abs(np.arange(self.max_order + 1) - 1.0)
        kernels = [self.specification.get_kernel(d, ard_weight) for d in features]
        scales = AdditiveKernel(kernels, weights).compute_order_scales(self._get_inputs(features))
        kernel = AdditiveKernel(kernels, weights / weights.sum() / np.maximum(scales, 0.01))
        return Hyperparameters(kernel, _START_NOISE, np.array([_START_POOLED_VARIANCE]))
