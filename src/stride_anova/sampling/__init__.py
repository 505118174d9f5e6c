"""Monte Carlo estimates of the residual's Shapley values.

The *residual* is the model minus a `ControlVariate`. The entry point is
`residual_attributions.add_residual_attributions`.
"""
