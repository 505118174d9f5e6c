"""Attribution error against cost, for STRIDE and the samplers of shap and shapiq."""
