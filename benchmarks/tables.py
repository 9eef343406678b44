"""Prints the benchmarks' Markdown tables."""

from collections.abc import Iterable, Sequence


def print_table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table, and flushes each row as soon as it is ready."""

    def print_row(cells: Sequence[object]) -> None:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    print_row(head)
    print_row(["---", *["---:"] * (len(head) - 1)])
    for row in rows:
        print_row(row)
    print(flush=True)


def print_columns(names: Sequence[str], columns: Sequence[dict[str, str]]) -> None:
    """Prints a table from its columns: dicts with the same keys, which label the rows."""
    rows = ([figure, *(column[figure] for column in columns)] for figure in columns[0])
    print_table(["", *names], rows)
