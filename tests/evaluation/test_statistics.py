import numpy as np
import pytest

from claimsift.evaluation.statistics import SIGNIFICANCE_LEVEL, DiscordantCounts, apply_holm_correction


def test_compute_p_value_is_exact_and_two_sided():
    assert (
        DiscordantCounts(6, 0, 100).compute_p_value()
        == DiscordantCounts(0, 6, 100).compute_p_value()
        == pytest.approx(2 / 2**6)
    )


def test_apply_holm_correction_steps_down_and_preserves_order():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(("arm_count", "group_size"), [(2, 1), (4, 1), (2, 3)])
def test_holm_corrected_mcnemar_has_a_false_positive_rate_of_at_most_5_percent(arm_count, group_size):
    generator = np.random.default_rng(0)
    group_ids = np.arange(150).repeat(group_size)
    rejections = []
    for _ in range(600):
        claim_accuracies = generator.random(150)
        correct = (generator.random((arm_count, 150)) < claim_accuracies).astype(int)[:, group_ids]
        p_values = [
            DiscordantCounts.from_differences(row - correct[0], group_ids).compute_p_value() for row in correct[1:]
        ]
        rejections.append(min(apply_holm_correction(p_values)) < SIGNIFICANCE_LEVEL)
    assert np.mean(rejections) <= 0.05


def test_estimate_sample_size_gives_80_percent_power():
    sample_size = DiscordantCounts(18, 12, 150).estimate_sample_size(SIGNIFICANCE_LEVEL)
    trials = np.random.default_rng(0).multinomial(sample_size, [18 / 150, 12 / 150, 120 / 150], size=300)
    power = np.mean(
        [
            DiscordantCounts(better, worse, sample_size).compute_p_value() < SIGNIFICANCE_LEVEL
            for better, worse, _ in trials
        ]
    )
    assert 0.75 < power < 0.88
