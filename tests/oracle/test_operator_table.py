import subprocess

from support import AMPC, ROOT


def test_the_table_of_operators_is_current():
    printed = subprocess.check_output([AMPC.with_name("operator_table")], text=True)
    page = (ROOT / "docs" / "operators.md").read_text()
    assert page == printed, "run: build/operator_table > docs/operators.md"
