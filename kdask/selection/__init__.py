"""Criteria and the choice of k, as pure functions of the sample and the fits."""
