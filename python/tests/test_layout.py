"""The shape of the package, read from its source."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

# A module imports only from its own layer and from those after it. The first match counts.
LAYERS = [
    ["__main__", "cli", "kenlm"],
    ["text"],
    ["infer", "lm.baselines", "lm.smoothers"],
    ["ondisk"],
    ["formats"],
    ["estimators"],
    ["lm.ngram"],
    ["arrays"],
    ["lm.kneser_ney"],
    ["io", "prob", "info"],
    ["files"],
    ["common", "parallel", "version"],
]
CONTRACT = {
    "prob.mle": {"ney_discount"},
    "info.ppl": {"perplexity", "NLLAccumulator"},
    "io.safetensors": {"save_safetensors", "load_safetensors", "read_header"},
    "io.tokens": {"read_tokens_header", "open_tokens", "MAGIC", "HEADER_BYTES"},
    "infer.spec": {"NGramDraft", "PromptLookupDraft"},
}


@pytest.fixture
def source(course):
    return course.parent / "python/tinyllm"


@pytest.fixture
def imports(source):
    """For each module, the (module, name) of whatever of ours it imports, lazily or not."""
    paths = {
        ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path
        for path in source.rglob("*.py")
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("tinyllm") for alias in node.names)
            if isinstance(node, ast.ImportFrom) and (node.level or "tinyllm" in node.module):
                module = node.module.removeprefix("tinyllm").removeprefix(".")
                for alias in node.names:
                    submodule = f"{module}.{alias.name}".removeprefix(".")
                    yield (submodule, None) if submodule in paths else (module, alias.name)

    return {module: set(imported(path)) for module, path in paths.items()}


def layer(module):
    prefixes = module, module.split(".")[0]
    return next(i for i, names in enumerate(LAYERS) if set(prefixes) & set(names))


def test_imports_point_one_way(imports):
    graph = {module: {other for other, _ in found} for module, found in imports.items()}
    assert [(a, b) for a in graph for b in graph[a] if layer(b) < layer(a)] == []
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # it raises on a cycle


def test_the_module_meets_the_rest_at_one_import(imports):
    assert imports["lm.kneser_ney"] == set()
    neighbours = {"prob.mle", "info.ppl", "io.safetensors"}
    others = {module for module, _ in imports["lm.ngram"]} - neighbours
    assert others == {"lm.kneser_ney", "arrays.accelerator"}


def test_the_toolkit_borrows_no_type_or_check_from_the_lesson(imports):
    """It calls the formulas, wraps tables in the class, and reads and writes the module's file."""
    borrowed = {
        (module, name or other)
        for module, found in imports.items()
        for other, name in found
        if other in ("lm.ngram", "lm.kneser_ney") and module != "lm.ngram"
    }
    assert {name for _, name in borrowed} == {"NGramLM", "lm.kneser_ney", "lm.ngram"}
    assert {module for module, name in borrowed if name == "lm.ngram"} == {
        "formats.counts_file",
        "text",
    }
    wrappers = {"lm.baselines", "lm.smoothers", "infer.spec", "text.model", "text.compare"}
    assert {module for module, name in borrowed if name == "NGramLM"} == {
        *wrappers,
        "formats.counts_file",
    }


def test_of_the_neighbours_only_the_contracts_names_are_used(imports):
    used = {pair for found in imports.values() for pair in found if pair[0] in CONTRACT}
    assert used
    assert all(name in CONTRACT[module] for module, name in used)


def test_the_folders_shared_with_the_course_are_namespaces(source):
    packages = {path.parent.name for path in source.rglob("__init__.py")}
    assert packages == {
        "arpa",
        "arrays",
        "cli",
        "common",
        "estimators",
        "files",
        "filter",
        "formats",
        "kenlm",
        "ondisk",
        "phrases",
        "text",
        "tokenizer",
    }


def test_no_approx_has_a_hidden_absolute_tolerance():
    """Given only `rel`, or nothing, it would pass any two numbers within 1e-12."""
    for path in Path(__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "approx":
                assert "abs" in {word.arg for word in node.keywords}, f"{path}:{node.lineno}"
