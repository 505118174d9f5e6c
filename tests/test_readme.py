"""The README's figures are the published ones, and the docs' links lead somewhere."""

import re
from pathlib import Path

import pandas as pd
import pytest

from stride_bench.runner.lineage import PublishedLineage

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
PUBLISHED = ROOT / "results/published"


def headline_cells(page):
    lines = page[page.index("| Method ") :].split("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip(" `*") for cell in line.split("|")[1:-1]] for line in lines)
    return [header, *rows]


def test_the_headline_table_is_the_published_one():
    assert headline_cells(README) == headline_cells((PUBLISHED / "headline.md").read_text("utf-8"))


def test_the_speed_ups_in_the_prose_are_published_ones():
    speedups = (
        pd.read_parquet(PUBLISHED / "headline.parquet").filter(regex="median.*speedup$").stack()
    )
    quoted = set(re.findall(r"(\d+) times", README))
    assert quoted
    assert quoted <= {f"{speedup:.0f}" for speedup in speedups}


def test_the_published_files_are_those_that_were_published():
    lineage = PublishedLineage(PUBLISHED)
    paths = [path for path in lineage.manifest if path.startswith("results/published/")]
    nodes = lineage.trace_inputs(paths)
    assert len(nodes) > 1000
    assert not [node.path for node in nodes if node.is_invalid]


def test_the_published_run_was_whole_and_from_clean_commits():
    scores = pd.read_parquet(ROOT / "results/published/scores.parquet")
    assert (scores.groupby("method").size() == 100).all()
    assert "uncommitted" not in (ROOT / "results/published/README.md").read_text("utf-8")


def test_the_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    assert "bmi" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]), ids=lambda page: page.name
)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
