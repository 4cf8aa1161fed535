"""Help with writing a scenario: the bundled ones, and the schema."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import verifier
from closedloop.errors import ScenarioError, suggest
from verifier.cli.common import exit_statuses, print_table


def examples(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The one to copy.", show_default=False)] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to copy it.")] = Path(),
) -> None:
    """List the bundled scenarios, or copy one out with its network."""
    with exit_statuses():
        texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(_folder().glob("*.yaml"))}
        if name is None:
            print_table([(stem, text.partition("\n")[0].lstrip("# ")) for stem, text in texts.items()])
            return
        stem = name.removesuffix(".yaml")
        if stem not in texts:
            raise ScenarioError(f"there is no example `{name}`. {suggest(stem, texts)}")
        _copy(list(verifier.load(_folder() / f"{stem}.yaml").hashes), out)
        print(out / f"{stem}.yaml")


def schema() -> None:
    """Print the JSON Schema of scenario files, for editors."""
    with exit_statuses():
        from verifier.read.json_schema import json_schema

        print(json.dumps(json_schema(), indent=2))


def _folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(verifier.__file__).parent
    return next(folder for folder in (package / "scenarios", package.parent / "scenarios") if folder.is_dir())


def _copy(names: list[str], out: Path) -> None:
    from verifier.folders import write_new

    contents = {out / name: (_folder() / name).read_bytes() for name in names}
    for path, content in contents.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise ScenarioError(f"{path} exists, and differs from the example's. Choose another folder with --out.")
    for path, content in contents.items():
        if not path.exists():
            write_new(path, content)


COMMANDS: list[Callable[..., None]] = [examples, schema]
