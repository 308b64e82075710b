"""A command's `--help`. Hydra's own takes over a second, as it copies its whole store for every group."""

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from omegaconf import DictConfig, OmegaConf


def help_page(settings: DictConfig) -> str:
    hydra = HydraConfig.get()
    sources = GlobalHydra.instance().config_loader().get_sources()

    def options(group: str) -> list[str]:
        having = (source for source in sources if source.is_group(group))
        return sorted({name for source in having for name in source.list(group, ObjectType.CONFIG)})

    keys = {str(key) for key in (*settings, *hydra.runtime.choices)}
    groups = sorted(key for key in keys if not key.startswith("hydra") and options(key))
    return "\n".join(
        [
            hydra.help.header,
            "Settings are typed as key=value. Choices:\n",
            *(f"{group}: {', '.join(options(group))}" for group in groups),
            "\nDefaults:\n",
            OmegaConf.to_yaml(settings),
            "--config-dir FOLDER adds your own YAML files; --cfg job prints the settings and stops.",
        ]
    )
