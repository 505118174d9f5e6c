"""The paper's Figure 1 and surgery result on California Housing."""
