"""The `table` source."""

from pathlib import Path

from bcbench.core.dataset import Dataset
from bcbench.datasets.problems import DataError
from bcbench.datasets.table.settings import TableSettings

_LARGE_CELL_COUNT = 10_000_000


class TableSource(TableSettings):
    """Your own table: CSV or other delimited text, xlsx, ARFF, Parquet, SPSS, Stata or SAS.

    Every column but the label and the identifiers is a feature. A repeating patient-like column groups the splits,
    and identical rows stay together. A column is given by its name, or by its number from 1.
    """

    def read(self, path: Path) -> Dataset:
        import pyarrow

        from bcbench.datasets.options import list_screen_problems
        from bcbench.datasets.table.assembly import assemble_table

        table = assemble_table(self.read_cells(path), self)
        if len(table.dataset) * len(table.dataset.columns) > _LARGE_CELL_COUNT:
            pyarrow.default_memory_pool().release_unused()  # otherwise Arrow keeps the memory of the text
        if not table.problems:
            return table.dataset
        # The screens run later, but their findings belong in the same message.
        has_group_problem = any("group" in problem.fix for problem in table.problems)
        later_problems = list_screen_problems(table.dataset, self, screens_patients=not has_group_problem)
        raise DataError(*table.problems, *later_problems, settings=self.model_dump())
