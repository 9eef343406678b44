"""Prints the benchmarks' Markdown tables."""

from collections.abc import Iterable, Sequence


def print_table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Each row is flushed as soon as it is ready."""

    def print_row(cells: Sequence[object]) -> None:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    print_row(head)
    print_row(["---", *["---:"] * (len(head) - 1)])
    for row in rows:
        print_row(row)
    print(flush=True)


def print_columns(names: Sequence[str], columns: Sequence[dict[str, str]]) -> None:
    """Each column holds the same figures, which become the rows."""
    rows = ([figure, *(column[figure] for column in columns)] for figure in columns[0])
    print_table(["", *names], rows)
