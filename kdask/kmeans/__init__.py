"""K-means: fits over a range of k on the sample, their refinement, and scoring on all rows.

Each docstring names the coordinate system of its arrays; docs/architecture.md defines them.

Labels are int32. `assignment.MultiKAssigner` finds nearest centers exactly, for rows in feature
space. `kdask.kernels.clusters.assign_points` finds them in float32, for sample points.

A large k is fitted by `hierarchy`, and its centers are searched through a `center_index`.
"""
