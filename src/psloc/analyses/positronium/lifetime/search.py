"""Starting values for a lifetime fit. Components and Gaussians are added one at a time, in several ways each."""

from collections.abc import Iterator

import numpy as np

from psloc.analyses.positronium.lifetime.model import Binned, Fit, Model, Values, minimise, with_areas

# Every start gets a few steps, and the best one goes on to its minimum.
_TRIAL_STEPS, _FINAL_STEPS = 25, 500
# A further Gaussian's shift in σ, its relative width and its relative weight: wings, a shoulder on either side.
_NEW_GAUSSIANS = ((0.0, 1.8, 0.1), (-0.7, 1.2, 0.3), (0.7, 1.2, 0.3))


class Search:
    """The best fit for each number of components and Gaussians, made when it is first asked for."""

    def __init__(self, data: Binned, model: Model) -> None:
        self.data, self.model = data, model
        self._fits: dict[tuple[int, int], Fit] = {}

    def fit(self, components: int, gaussians: int) -> Fit:
        if (components, gaussians) not in self._fits:
            data, model = self.data, self.model
            starts = (with_areas(data, model, start) for start in self._starts(components, gaussians))
            best = min((minimise(data, model, start, _TRIAL_STEPS) for start in starts), key=lambda fit: fit.deviance)
            self._fits[components, gaussians] = minimise(data, model, best.values, _FINAL_STEPS)
        return self._fits[components, gaussians]

    def _starts(self, components: int, gaussians: int) -> Iterator[Values]:
        if gaussians > 1:
            fewer = self.fit(components, gaussians - 1).values
            main = np.argmax(fewer.log_weights)
            for shift, width, weight in _NEW_GAUSSIANS:
                yield fewer._replace(
                    centres=np.append(fewer.centres, fewer.centres[main] + shift * np.exp(fewer.log_sigmas[main])),
                    log_sigmas=np.append(fewer.log_sigmas, fewer.log_sigmas[main] + np.log(width)),
                    log_weights=np.append(fewer.log_weights, fewer.log_weights[main] + np.log(weight)),
                )
            if components > 1:
                yield from self._with_a_component(self.fit(components - 1, gaussians).values)
            return
        # A fit with too few components distorts its Gaussian, so that starts afresh.
        known = self.fit(components - 1, 1).values.log_lifetimes if components > 1 else np.empty(0)
        zero, sigma = np.array([self.data.zero_ns]), np.log([self.data.sigma_ns])
        fewer = Values(np.zeros(1), np.zeros(1), np.ones(len(known)), known, zero, sigma, np.zeros(1))
        yield from self._with_a_component(fewer)
        # And one start that owes nothing to the fits before it.
        spread = np.linspace(*self._log_scales(), components)
        yield fewer._replace(areas=np.ones(components), log_lifetimes=spread)

    def _log_scales(self) -> tuple[float, float]:
        """Of a lifetime that stands clear of the resolution, and of one that dies out within the range."""
        return np.log(4 * self.data.sigma_ns), np.log(np.ptp(self.data.edges) / 6)

    def _with_a_component(self, fewer: Values) -> Iterator[Values]:
        """The next fixed lifetime, or else a new one below, between and beyond those that there are."""
        known = np.sort(fewer.log_lifetimes)
        if len(known) < len(self.model.lifetimes_ns):
            tried = np.log([self.model.lifetimes_ns[len(known)]])
        else:
            short, long = self._log_scales()
            known = known if len(known) else np.array([short])
            tried = np.array([known[0] - 1, *(known[1:] + known[:-1]) / 2, known[-1] + 1, long])
        for new in tried:
            yield fewer._replace(areas=np.append(fewer.areas, 1), log_lifetimes=np.append(fewer.log_lifetimes, new))
