"""A simulated study: its sizes, its variance components and the difference between its groups."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simlab.core.types import FloatArray, IntArray
from simlab.fratio.columns import FactorizedLabels
from simlab.fratio.design import StudyDesign
from simlab.fratio.hypothesis_tests.null_models import build_mixed_model
from simlab.fratio.options import ScenarioOptions
from simlab.fratio.splits import SeedStream, derive_seed
from simlab.kernels.fratio.null_models import MixedModel


def _label_by_number(codes: IntArray) -> FactorizedLabels:
    return FactorizedLabels(codes, tuple(str(code + 1) for code in range(codes.max() + 1)))


@dataclasses.dataclass(frozen=True)
class StudyScenario(ScenarioOptions):
    """The model of a study with `sizes` persons in its groups.

    An effect is the shift from the first group to the last, in SDs of a person's mean. Any other
    groups lie evenly between. With `known_effect`, all measures but the last have that shift, and
    the last has the shift that they predict, plus the effect.
    """

    sizes: Sequence[int] = (15, 15)

    @property
    def group_indices(self) -> IntArray:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def measure_names(self) -> list[str]:
        return [f"m{index + 1}" for index in range(self.measures)]

    @property
    def added_measure(self) -> str | None:
        return None if self.known_effect is None else self.measure_names[-1]

    def to_attributes(self) -> dict[str, Any]:
        """Return the fields as a result's attributes."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in dataclasses.asdict(self).items()
            if value is not None
        }

    def _compute_shifts(self, effect: float) -> FloatArray:
        if self.known_effect is None:
            is_shifted = np.arange(self.measures) < self.shifted
            return effect * is_shifted
        known_count = self.measures - 1
        predicted = self.known_effect * known_count * self.rho / (1 + (known_count - 1) * self.rho)
        return np.array([self.known_effect] * known_count + [predicted + effect])

    def build_model(self, effect: float = 0, rng: np.random.Generator | None = None) -> MixedModel:
        """Return the model, without `sd_ratio`. `rng` draws each cell's number of rows."""
        shape = sum(self.sizes), self.conditions
        repeats: IntArray = np.array(self.repeats)
        cell_counts = rng.choice(repeats, shape) if rng else np.full(shape, self.repeats[0])
        error_variance = np.mean(1 / repeats) / self.conditions
        mean_sd = np.sqrt(self.person_sd**2 + error_variance)
        group_positions = self.group_indices / (len(self.sizes) - 1)
        shifts: FloatArray = mean_sd * self._compute_shifts(effect)
        fixed_effects = np.outer(group_positions, shifts)
        correlation = self.rho + (1 - self.rho) * np.eye(self.measures)
        return build_mixed_model(
            fixed_effects, self.person_sd**2 * correlation, correlation, cell_counts, self.errors
        )

    def simulate_design(self, effect: float, seed: int) -> StudyDesign:
        """Draw one data set. A seed gives the same random components for every effect."""
        data_seed = derive_seed(seed, SeedStream.DATA)
        if len(self.repeats) > 1:
            model = self.build_model(effect, np.random.default_rng(data_seed))
        else:
            model = _build_balanced_model(self, effect)
        levels, errors = model.draw_components(data_seed, np.zeros(1, np.uint64))
        levels[: self.sizes[0]] *= self.sd_ratio  # the first group's fixed effects are zero
        persons, conditions, replicates = model.row_mask.nonzero()
        values = levels[persons] + errors[persons, conditions, replicates]
        return StudyDesign.from_rows(
            values[..., 0],
            self.measure_names,
            _label_by_number(persons),
            _label_by_number(self.group_indices[persons]),
            _label_by_number(conditions),
        )


@functools.lru_cache(maxsize=8)
def _build_balanced_model(scenario: StudyScenario, effect: float) -> MixedModel:
    """Return the model that all data sets share if every cell has the same number of rows."""
    return scenario.build_model(effect)
