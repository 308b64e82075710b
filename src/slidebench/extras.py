"""Naming the extra that brings an optional library."""

_EXTRAS = {
    **dict.fromkeys(
        ("timm", "openslide", "tifffile", "imagecodecs", "safetensors", "huggingface_hub"), "extract"
    ),
    "transformers": "transformers",
    "ray": "ray",
    "wandb_workspaces": "dashboard",
}


def needs_extra(what: str, extra: str) -> str:
    return f"{what} needs the extra {extra}. In slidebench's source folder, run: pip install '.[{extra}]'"


def missing_extra(error: BaseException) -> str | None:
    library = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    return needs_extra(f"{library} is not installed. This", _EXTRAS[library]) if library in _EXTRAS else None
