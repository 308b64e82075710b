"""Wording that both halves of the report use."""

from collections.abc import Iterable, Sequence

from mil.errors import listing
from slidebench.config import known_encoder


def titled(name: str, synthetic: bool, details: Sequence[str] = ()) -> str:
    """A cohort's name wherever its results show."""
    remarks = ["synthetic data"] * bool(synthetic) + list(details)
    return f"{name} ({', '.join(remarks)})" if remarks else name


def pretraining_caution(name: str, encoders: Iterable[str]) -> list[str]:
    """For a TCGA cohort: the encoders that have, or may have, seen its slides."""
    seen = {encoder: known_encoder(encoder).get("saw_tcga") for encoder in encoders}
    cautions = []
    if exposed := [encoder for encoder, saw in seen.items() if saw]:
        cautions.append(
            f"{name} is from TCGA, on which {listing(exposed)} was pretrained. Those scores are likely"
            " optimistic."
        )
    if unknown := [encoder for encoder, saw in seen.items() if saw is None]:
        cautions.append(
            f"{name} is from TCGA. If the encoder behind “{listing(unknown)}” was pretrained on TCGA, its"
            " scores are likely optimistic."
        )
    return cautions
