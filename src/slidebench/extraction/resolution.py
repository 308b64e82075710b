"""The µm/px that the user gives in place of the slides' own."""

from collections.abc import Collection

from mil.cohort import values
from mil.cohort.tables import read_table
from mil.errors import InputError, listing, require_number
from slidebench.config import Config, path

_RANGE = (0.02, 20)


def overrides(config: Config, slides: Collection[str]) -> dict[str, float]:
    """By slide id. `mpp` is a number for every slide, or the name of a column, which a number gives way to."""
    typed, dataset = config["mpp"], config["dataset"]
    found = {}
    if typed is not None and not isinstance(typed, str):
        require_number("mpp", typed, *_RANGE)
        found = dict.fromkeys(slides, float(typed))
    file = dataset["slide_table"] or dataset["table"]
    if file is None:
        if isinstance(typed, str):
            raise InputError(
                f"mpp must be a number such as 0.25, or a column of dataset.table, not {typed!r}."
            )
        return found
    slide, column = str(dataset["slide"]), typed if isinstance(typed, str) else "mpp"
    table = read_table(path(file, "dataset.table", "slides.csv"), [slide, column], dataset["sheet"])
    if column not in table and not isinstance(typed, str):
        return found
    for title, setting in ((slide, "dataset.slide"), (column, "mpp")):
        if title not in table:
            raise table.lacks(title, f"Name the right one with {setting}.")
    # No scan has a thousand µm/px, so a comma here is a decimal one.
    cells = values.without_missing(table[column]).str.replace(",", ".")
    given = values.numbers(cells, f"{table.path}, column {column!r}").dropna()
    names = table[slide].map(lambda text: values.slide_name(text.replace("\\", "/").rpartition("/")[2]))
    for name, own in given.groupby(names.str.casefold()):
        if own.nunique() > 1:
            raise InputError(f"{table.path} gives {name} several µm/px: {listing(own)}. Keep one.")
        require_number(f"{table.path}: the {column} of {name}", float(own.iloc[0]), *_RANGE)
    by_name = dict(zip(names[given.index].str.casefold(), given.tolist()))
    return found | {name: by_name[name.casefold()] for name in slides if name.casefold() in by_name}
