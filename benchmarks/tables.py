"""Markdown tables, as the manual holds them."""


def cell(measured: list, metric: str, of: str, digits: int = 2) -> str:
    """A `Measured` value with its floor in brackets, or nothing."""
    for each in measured:
        if (each.metric, each.of) == (metric, of) and each.value is not None:
            floor = "" if each.shuffled is None else f" ({each.shuffled:.{digits}f})"
            return f"{each.value:.{digits}f}{floor}"
    return ""


def print_table(rows: list[dict[str, object]]) -> None:
    """Print rows as a Markdown table."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    lines = [header, ["---"] * len(header)]
    for row in rows:
        values = (row.get(key, "") for key in header)
        lines.append([f"{each:.3f}" if isinstance(each, float) else str(each) for each in values])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n", flush=True)
