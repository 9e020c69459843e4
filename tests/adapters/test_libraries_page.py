import re
from pathlib import Path


def test_the_code_in_the_docs_runs(lenient):
    page = Path(__file__).parents[2] / "docs" / "libraries.md"
    names = {}
    exec("\n".join(re.findall(r"```py\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert len(names["batches"]) == 9
