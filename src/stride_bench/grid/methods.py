"""Resolve the model and the methods that a configuration requests."""

import ast
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from stride_bench.grid.settings import ConfigError, Settings, check_names
from stride_bench.runner.hashing import parse_source
from stride_bench.runner.sources import find_public_source, get_source_name
from stride_bench.runner.versions import get_version

_KERNEL_WITHOUT_SAMPLING: Settings = {"method": "kernel", "complete": False}
_INTERVENTIONAL: Settings = {"measure": "interventional"}
_EXPERIMENTAL: Settings = {"enable_experimental": True}
STRIDE_VARIANTS: dict[str, Settings] = {
    "stride": {},
    "stride_interventional": _INTERVENTIONAL,
    "stride_blackbox": _KERNEL_WITHOUT_SAMPLING | {"blackbox": True},
    "stride_paper": _KERNEL_WITHOUT_SAMPLING
    | {"probes": 0, "max_order": 2, "measure": "data", "kernel": "rbf"},
}
# Each peer's adapter in methods/, its distribution and its options. `native` uses the model's.
PEERS: dict[str, tuple[str, str | None, Settings]] = {
    "treeshap": ("treeshap", "shap", {}),
    "treeshap_experimental": ("treeshap", "shap", _EXPERIMENTAL),
    "treeshap_interventional": ("treeshap", "shap", _INTERVENTIONAL),
    "treeshap_interventional_experimental": ("treeshap", "shap", _INTERVENTIONAL | _EXPERIMENTAL),
    "treeshap_approximate": ("treeshap", "shap", {"approximate": True}),
    "native": ("native", None, {}),
    "shapiq": ("shapiq", "shapiq", {}),
    "striders": ("striders", "striders", {}),
    "woodelf": ("woodelf", "woodelf-explainer", {}),
}
_UNSUPPORTED_MODELS = {
    ("native", "forest"): "scikit-learn computes no Shapley values",
    ("treeshap_approximate", "lightgbm"): "shap has no approximation for LightGBM",
}
# The oldest release of a peer's distribution that can explain a model.
_MIN_VERSIONS = {
    **{
        (name, model): "0.55"
        for name in PEERS
        if name.endswith("_experimental")
        for model in ("forest", "xgboost", "lightgbm")
    },
    ("shapiq", "xgboost"): "1.8",
}
# A variant with method="kernel" imports these source files but never runs them.
_TREE_SOLVER_SOURCES = ("stride_anova/solvers/trees/cpu/", "stride_anova/solvers/trees/variances/")
# The grid fixes these options, so that every method explains the same output.
_FIXED_OPTIONS = {"outputs", "random_state", "target", "scale", "groups", "progress"}
_RESERVED_FILE_NAMES = {"rows", "reference", "scores"}


class Model(NamedTuple):
    """`name` is a module in models/."""

    name: str
    options: Settings


class Method(NamedTuple):
    """`kind` is stride, peer or own. `entry_points` is the adapter, then `depends_on`."""

    kind: str
    entry_points: list[str | Path]
    options: Settings
    package: str | None = None

    @property
    def adapter(self) -> str:
        adapter = self.entry_points[0]
        return get_source_name(adapter) if isinstance(adapter, Path) else adapter

    @property
    def excluded_sources(self) -> tuple[str, ...]:
        is_kernel = self.kind == "stride" and self.options.get("method") == "kernel"
        return _TREE_SOLVER_SOURCES if is_kernel else ()


def resolve_model(config: Settings) -> Model:
    if config["model"] == "grown_forest":
        return Model("forest", config["forest"] | {"max_depth": None})
    return Model(config["model"], config["forest" if config["model"] == "forest" else "booster"])


def resolve_methods(config: Settings) -> dict[str, Method]:
    """Return TreeSHAP, the listed methods, `native` for a booster, and the custom methods."""
    model = resolve_model(config).name
    stride = Method("stride", ["stride_bench.methods.stride"], {})
    built_in = {name: stride._replace(options=options) for name, options in STRIDE_VARIANTS.items()}
    for name, (adapter, package, options) in PEERS.items():
        module = f"stride_bench.methods.{adapter}"
        built_in[name] = Method("peer", [module], options, package or model)

    custom: dict[str, Method] = {}
    for key in ("variants", "own_methods"):
        for name, entry in config[key].items():
            if key == "variants":
                check_names(f"variants.{name}", entry, _list_stride_options())
                method = stride._replace(options=entry)
            else:
                method = Method("own", _resolve_files(name, entry), entry.get("options", {}))
            for variant, options in _expand_lists(f"{key}.{name}", name, method.options).items():
                if variant.lower() in map(str.lower, {*built_in, *custom, *_RESERVED_FILE_NAMES}):
                    raise ConfigError(f"{key}.{name}: the name {variant} is already in use")
                custom[variant] = method._replace(options=options)

    custom_keys = {*config["variants"], *config["own_methods"]}
    listed = [name for name in config["methods"] if name not in custom_keys]
    check_names("methods", listed, built_in)
    for name in listed:
        _check_model_support(name, built_in[name], model)
    names = ["treeshap", *listed, *["native"] * (model != "forest")]
    methods = {name: built_in[name] for name in names} | custom
    if len(methods) == 1:
        raise ConfigError("methods: name at least one in addition to treeshap")
    return methods


def get_reference_settings(config: Settings, methods: dict[str, Method]) -> Settings:
    """The interventional reference is slow, so it is computed only for a method of that measure."""
    is_needed = any(
        method.options.get("measure") == "interventional" for method in methods.values()
    )
    return {"rows": config["reference_rows"]} | ({"interventional": True} if is_needed else {})


def _check_model_support(name: str, method: Method, model: str) -> None:
    if reason := _UNSUPPORTED_MODELS.get((name, model)):
        raise ConfigError(f"methods: remove {name} with model={model}, because {reason}")
    min_version = _MIN_VERSIONS.get((name, model))
    if min_version and Version(get_version(method.package) or "0") < Version(min_version):
        raise ConfigError(
            f"methods: {name} with model={model} needs {method.package} {min_version} or later, "
            "which needs Python 3.12 or later: make install PYTHON=python3.13 VENV=.venv-3.13"
        )


def _expand_lists(key: str, name: str, options: Settings) -> dict[str, Settings]:
    """Return one named set of options for each combination of the items of list-valued options."""
    lists = {option: values for option, values in options.items() if isinstance(values, list)}
    if empty := [option for option, values in lists.items() if not values]:
        raise ConfigError(f"{key}.{empty[0]}: the list is empty")
    variants = {}
    for combination in product(*map(enumerate, lists.values())):
        items = dict(zip(lists, combination, strict=True))
        suffix = "".join(f"-{option}={_format_item(*item)}" for option, item in items.items())
        variants[name + suffix] = options | {option: value for option, (_, value) in items.items()}
    return variants


def _format_item(index: int, value: Any) -> str:
    """Format a value for a file name. One with special characters is named by its index."""
    is_alphanumeric = str(value).replace(".", "").replace("-", "").replace("_", "").isalnum()
    return str(value) if is_alphanumeric else f"item{index + 1}"


def _resolve_files(name: str, entry: Settings) -> list[str | Path]:
    paths = [Path(path).expanduser() for path in (entry["path"], *entry.get("depends_on", []))]
    if missing := [path for path in paths if not path.is_file()]:
        raise ConfigError(f"own_methods.{name}: there is no file {missing[0]}")
    return [path.resolve() for path in paths]


def _list_stride_options() -> set[str]:
    """Parse the source, because importing the library would delay every run by seconds."""
    options = {
        argument.arg
        for node in ast.walk(parse_source(find_public_source("Stride")))
        if isinstance(node, ast.FunctionDef) and node.name in ("__init__", "fit_explain")
        for argument in node.args.kwonlyargs
    }
    return (options | {"blackbox"}) - _FIXED_OPTIONS
