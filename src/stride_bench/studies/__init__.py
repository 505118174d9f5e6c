"""Experiments outside the grid: one package per study, with rules in workflow/rules/studies/."""
