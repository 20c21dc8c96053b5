"""The modules of `pipeline` and `stages` have no import cycle."""

from graphlib import CycleError, TopologicalSorter

import pytest


@pytest.mark.posix("grimp is not installed under Wine")
def test_no_module_is_part_of_an_import_cycle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    import grimp

    graph = grimp.build_graph("pipeline", "stages", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"import cycle: {' -> '.join(reversed(error.args[1]))}", pytrace=False)
