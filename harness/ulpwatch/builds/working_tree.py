"""Building a copy of the working tree, so that what runs is what was last saved."""

from __future__ import annotations

from pathlib import Path

from ulpwatch.builds.files import differing, digests_of, read_digests, update_copy
from ulpwatch.builds.local import LocalBuild, LocalBuilder
from ulpwatch.project.sources import TEST_FOLDER

NAME = "working tree"
_PROSE = (".md", ".rst")


def build_working_tree(builder: LocalBuilder) -> tuple[LocalBuild, bool]:
    """It also says whether the build started from nothing but the compiler cache.

    It does after any edit but to Python modules, since setuptools would not compile again for a
    changed header or flag, nor drop a deleted module.
    """
    top = builder.repository.top
    build = builder.open(NAME, "working", builder.recipe, top)
    source, files = build.workspace.source, digests_of(top, builder.working_files())
    changed = differing(read_digests(source), files)
    of_the_build = [name for name in changed if _may_affect_the_build(builder, Path(name))]
    is_clean = not (build.is_built and all(_is_a_module(top / name) for name in of_the_build))
    if is_clean:
        build.clear()
        builder.repository.lend_working_history(source)
    elif of_the_build:
        build.workspace.built_mark.unlink()
    update_copy(source, files, dict.fromkeys(files, top))
    if is_clean:
        build.make_environment()
    if not build.is_built:
        build.build()
    return build, is_clean


def _may_affect_the_build(builder: LocalBuilder, file: Path) -> bool:
    if file.suffix in _PROSE or file.name == "ulpwatch.toml":  # Its build is in the entry's key.
        return False
    if file.suffix != ".py" or not file.is_relative_to(builder.subfolder):
        return True
    inside = file.relative_to(builder.subfolder)
    is_installed = (builder.today.root / inside).with_name("__init__.py").exists()
    is_a_suite = str(inside) in builder.today.suites and not is_installed
    return not (is_a_suite or TEST_FOLDER.fullmatch(inside.parts[0]))


def _is_a_module(file: Path) -> bool:
    return file.suffix == ".py" and file.exists() and file.with_name("__init__.py").exists()
