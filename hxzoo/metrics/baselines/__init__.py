"""The post-hoc methods. `gradients` runs on any backend; the rest need the `baselines` extra."""
