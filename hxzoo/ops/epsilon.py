"""Every small constant that keeps the maths finite."""

PATCH = 1e-6
"""Added to a patch's squared norm, as in the B-cos papers."""

KERNEL = 1e-24
"""Added to a kernel column's squared norm, so that a column of zeros stays zero."""
