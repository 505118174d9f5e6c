"""Run the code of docs/tutorial.md, and save the picture that follows each block.

Usage: python docs/images/draw.py [FOLDER]
"""

import io
import os
import re
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import pandas as pd
from PIL import Image

HERE = Path(__file__).parent
BLOCK = re.compile(r"```python\n(.*?)```\s*(?:!\[[^\]]*\]\(images/([\w.]+)\))?", re.DOTALL)


def save(path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    plt.savefig(drawn := io.BytesIO(), format="png", dpi=100)
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )


def draw(folder: Path) -> dict:
    """Returns the tutorial's variables."""
    plt.switch_backend("Agg")
    source = nullcontext()
    if mirror := os.environ.get("STRIDE_MIRROR"):
        copy, read = Path(mirror, "default_of_credit_card_clients.csv"), pd.read_csv
        source = patch("pandas.read_csv", lambda address, **options: read(copy, **options))
    variables: dict = {}
    with source, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*non-interactive")  # shap calls show()
        for code, picture in BLOCK.findall((HERE.parent / "tutorial.md").read_text("utf-8")):
            exec(code, variables)
            if picture:
                save(folder / picture)
            plt.close("all")
    return variables


if __name__ == "__main__":
    draw(Path(sys.argv[1]) if sys.argv[1:] else HERE)
