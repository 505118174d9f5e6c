"""The speed of interventional values for trees, against shap and woodelf."""
