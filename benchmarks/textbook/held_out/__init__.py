"""The kernels that show whether an optimisation carries over to others. Do not read or profile them while tuning."""
