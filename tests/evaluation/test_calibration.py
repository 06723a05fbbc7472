"""Calibration and coverage, against values worked out by hand."""

import numpy as np
import pytest

from updn.evaluation.calibration import calibration, coverage, coverage_curve

CONFIDENCE, SCORES = np.array([1.0, 0.9, 0.25, 0.25]), np.array([1, 0, 0.6, 0])


def test_expected_calibration_error():
    figures = calibration(CONFIDENCE, SCORES, True)
    assert figures["ece"] == pytest.approx((0.45 + 0.05) / 2)
    assert [(one["low"], one["count"], one["accuracy"]) for one in figures["bins"]] == [(0.2, 2, 0.3), (0.9, 2, 0.5)]


def test_accuracy_against_coverage_never_parts_equal_confidences():
    curve = [tuple(point.values()) for point in coverage_curve(CONFIDENCE, SCORES)]
    assert curve == [(1.0, 25, 100), (0.9, 50, 50), (0.25, 100, 40)]
    assert coverage(CONFIDENCE > 1, SCORES, 1)["accuracy"] is None
