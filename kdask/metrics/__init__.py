"""Cluster validity measures: functions of points, weights and labels."""
