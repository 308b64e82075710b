"""Between Hydra's configs and plain Python."""

import difflib
import pkgutil
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf

from mil.errors import InputError, listing
from mil.files import slug
from slidebench.extras import missing_extra, needs_extra

Config = dict[str, Any]

# Inside the package in a wheel, and at the top of a clone.
CONF = next(
    path for path in (Path(__file__).parent / "conf", Path(__file__).parents[2] / "conf") if path.is_dir()
)
_LABELS = ("_target_", "name", "family", "licence", "saw_tcga")


def plain(config: DictConfig) -> Config:
    """Resolved, and without Hydra's own settings."""
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return cast(Config, OmegaConf.to_container(own, resolve=True, throw_on_missing=True))


def flat(config: Mapping[str, Any], prefix: str = "") -> Config:
    """`{"trainer.max_epochs": 40, ...}`."""
    leaves: Config = {}
    for key, value in config.items():
        leaves |= flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return leaves


def path(value: Any, key: str, example: str) -> Path:
    if value is None or isinstance(value, list | dict):
        raise InputError(f"{key} needs a path, such as {key}={example}.")
    return Path(str(value)).expanduser().absolute()


def quoted(value: object) -> str:
    """Any text as the value of an override."""
    return (
        "'"
        + re.sub(r"(\\*)('|$)", lambda end: end[1] * 2 + "\\'" * len(end[2]), str(value)).replace(
            "${", "\\${"
        )
        + "'"
    )


def typed_overrides(groups: Sequence[str]) -> list[str]:
    """What the user typed for these groups or the keys in them."""
    typed = HydraConfig.get().overrides
    pattern = rf"[+~]*({'|'.join(map(re.escape, groups))})[.=]"
    return [override for override in (*typed.task, *typed.hydra) if re.match(pattern, override)]


def known_encoder(name: str) -> Config:
    """What conf/encoder says of an encoder, if anything."""
    file = CONF / "encoder" / f"{slug(name)}.yaml"
    return dict(yaml.safe_load(file.read_bytes())) if file.exists() else {}


def user_folders() -> list[str]:
    """Where a user's own classes may be: here, and in `--config-dir`."""
    sources = (
        GlobalHydra.instance().config_loader().get_sources()
        if GlobalHydra.instance().is_initialized()
        else []
    )
    return [str(Path.cwd()), *(source.path for source in sources if source.provider == "command-line")]


def target[T](node: Mapping[str, Any], base: type[T]) -> type[T]:
    """The class that a YAML file names. Stored configs come through here too, so only a `base` will do."""
    sys.path += [folder for folder in user_folders() if folder not in sys.path]
    name = node.get("_target_")
    try:
        found = pkgutil.resolve_name(":".join(str(name).rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError) as error:
        if problem := missing_extra(error):
            raise InputError(problem) from error
        raise InputError(
            f"The class {name} cannot be imported ({error}). "
            "Check _target_, and keep its module in this folder or in --config-dir."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(
            f"_target_ must be a subclass of {base.__module__}.{base.__name__}, and {name} is not."
        )
    return found


def build[T](node: Mapping[str, Any], base: type[T], *arguments: Any) -> T:
    cls = target(node, base)
    settings = {key: value for key, value in node.items() if key not in _LABELS}
    try:
        return cls(*arguments, **settings)
    except (TypeError, ValueError, RuntimeError) as error:
        shown = listing((f"{key}={value}" for key, value in settings.items()), 20)
        raise InputError(
            f"{cls.__name__} cannot be built with {shown}: {str(error).splitlines()[0]}"
        ) from error


def explain(error: Exception, command: str) -> str:
    """Hydra's complaint, in the user's terms."""
    text = str(error).split("\nConfig search path")[0].strip()
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not equals:
            return f"Expected key=value, found {error.override!r}. Quote a value that has spaces."
        return (
            f"Cannot read {error.override!r}. A value with accents, spaces, brackets or commas needs two"
            f" kinds of quotes:\n  \"{key}='{value}'\"\nIn a mapping, quote the value alone:"
            " \"dataset.where={site:'Zürich (old)'}\""
        )
    if plugin := re.search(r"submitit_slurm|hydra_ray_launcher", text):
        return needs_extra("That launcher", "slurm" if "slurm" in plugin[0] else "ray")
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"There is no {group} called {name!r}. Choose from: {listing(error.options, 40)}."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        with hydra.initialize_config_dir(str(CONF)):
            defaults = cast(Config, OmegaConf.to_container(hydra.compose(command)))
        close = difflib.get_close_matches(
            unknown[1], [*flat(defaults), *defaults, "launcher", "experiment"], 1
        )
        hint = f" Did you mean {close[0]}?" if close and close[0] != unknown[1] else ""
        return (
            f"There is no setting {unknown[1]!r} with these choices.{hint} `slidebench {command} --help`"
            " lists them."
        )
    return f"{text} {str(error.__cause__).splitlines()[0]}" if str(error.__cause__ or "") else text
