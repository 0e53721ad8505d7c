"""Every small constant that keeps the maths finite."""

PATCH = 1e-6
"""Added to a patch's squared norm, as in the B-cos papers."""

KERNEL = 1e-24
"""Added to a kernel column's squared norm, so that a column of zeros stays zero."""

SQUARED_NORM = {"float32": 1e-20, "float64": 1e-30}
"""The floor under a squared length, so that its root has a finite gradient at zero."""

RIM = {"bfloat16": 8e-3, "float16": 2e-3, "float32": 1e-5, "float64": 1e-5}
"""The gap between a point of the unit Poincaré ball and its rim."""

MAX_RADIUS = {"float32": 18.0, "float64": 100.0}
"""The unit hyperboloid's reach: twice as far out, squared coordinates still do not overflow."""

CURVATURE = 1e-6
"""Added to a learned curvature, so that it never underflows to zero."""

COSINE = 1e-6
"""Added to |cos| before a power, whose slope at zero may be infinite."""

DIVISOR = 1e-12
"""Added to a norm or a sum that divides, where nothing finer is at stake."""
