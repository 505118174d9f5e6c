"""The exact functional ANOVA decomposition of a sum of trees."""
