"""Each file in conf/encoder: its architecture, its checkpoint's keys, and the call that we make."""

import itertools
import math

import numpy as np
import pytest
import timm
import torch
import transformers
from hydra import compose, initialize_config_dir
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional as F
from torchvision import transforms

from mil.encoders import gigapath
from mil.encoders.base import Encoder
from mil.encoders.weights import Weights
from mil.errors import InputError
from slidebench.config import CONF, build, plain

# Parameters as published, and the width of the features.
PUBLISHED = {
    "resnet50": (8_543_296, 1024),
    "ctranspath": (27_520_038, 768),
    "sp22m": (21_665_664, 384),
    "uni": (303_350_784, 1024),
    "uni2_h": (681_394_176, 1536),
    "conch_v1": (pytest.approx(87.6e6, abs=5e4), 512),
    "conch_v15": (pytest.approx(306.1e6 + (28**2 - 14**2) * 1024, abs=5e4), 768),  # with more positions
    "virchow": (631_229_184, 2560),
    "virchow2": (631_239_424, 2560),
    "prov_gigapath": (1_134_953_984, 1536),
    "h_optimus_0": (1_134_774_272, 1536),
    "h_optimus_1": (1_134_774_272, 1536),
}


def node(name):
    with initialize_config_dir(str(CONF)):
        return plain(compose("extract", [f"encoder={name}"]))["encoder"]


def make(name, **settings):
    torch.manual_seed(0)
    return build({key: value for key, value in node(name).items() if key != "tiles"} | settings, Encoder)


@pytest.mark.parametrize("name", PUBLISHED)
def test_architecture(name):
    with torch.device("meta"):
        encoder = make(name).eval()
        width = encoder(torch.empty(2, 3, encoder.crop, encoder.crop)).shape[1]
    assert (sum(parameter.numel() for parameter in encoder.parameters()), width) == PUBLISHED[name]


@pytest.mark.parametrize(
    "name", [*PUBLISHED, "conch_v1_10x", "phikon", "phikon_v2", "midnight", "dinov2_small"]
)
def test_preprocessing_equals_torchvisions(name):
    own = node(name)
    with torch.device("meta"):
        encoder = make(name)
    pixels = np.random.default_rng(0).integers(40, 215, (1, own["tile_px"], own["tile_px"], 3), np.uint8)
    size = own.get("resize", own["tile_px"])
    steps = [
        transforms.Resize(size, transforms.InterpolationMode(own.get("interpolation", "bilinear"))),
        transforms.CenterCrop(own.get("crop", size)),
        transforms.ToTensor(),
        transforms.Normalize(own.get("mean", (0.485, 0.456, 0.406)), own.get("std", (0.229, 0.224, 0.225))),
    ]
    expected = transforms.Compose(steps)(Image.fromarray(pixels[0]))
    torch.testing.assert_close(encoder.normalised(encoder.resized(pixels))[0], expected, atol=0.04, rtol=0)
    assert own["licence"] and isinstance(own["saw_tcga"], bool)


def test_sp22m_loads_a_prefixed_checkpoint_strictly(tmp_path):
    source, images = (
        timm.create_model("vit_small_patch16_224", num_classes=0).eval(),
        torch.randn(1, 3, 224, 224),
    )
    state = {f"encoder.{key}": value for key, value in source.state_dict().items()}
    torch.save(state, tmp_path / "pytorch_model.bin")
    torch.testing.assert_close(make("sp22m", weights=tmp_path).load()(images), source(images))
    del state["encoder.blocks.3.mlp.fc1.bias"]
    save_file(state, tmp_path / "short.safetensors")
    with pytest.raises(InputError, match=r"missing: net.blocks.3.mlp.fc1.bias"):
        make("sp22m", weights=tmp_path / "short.safetensors").load()


def test_ctranspath_loads_the_authors_older_layout(tmp_path):
    source = make("ctranspath").eval()
    state = {
        "layers.0.blocks.1.attn_mask": torch.zeros(1),
        "layers.0.blocks.0.attn.relative_position_index": torch.zeros(1),
    }
    for key, value in source.net.state_dict().items():
        stage = key.split(".")[1]
        state[key.replace(stage, str(int(stage) - 1), 1) if "downsample" in key else key] = value + 0.01
    assert {f"patch_embed.proj.{layer}.weight" for layer in (0, 1, 3, 4, 6)} < state.keys()
    torch.save({"model": state}, tmp_path / "ctranspath.pth")
    loaded = make("ctranspath", weights=tmp_path / "ctranspath.pth").load()
    torch.testing.assert_close(
        loaded.net.layers[3].downsample.norm.bias, source.net.layers[3].downsample.norm.bias + 0.01
    )


def test_conch_checkpoint_keys():
    with torch.device("meta"):
        v1, v15 = make("conch_v1"), make("conch_v15")
    head = lambda model: {key.split(".", 1)[1] for key in model.state_dict() if key.startswith("attn_pool")}  # noqa: E731
    norms = {"query", "ln_q.weight", "ln_q.bias", "ln_k.weight", "ln_k.bias"}
    assert head(v15) == norms | {"to_q.weight", "to_kv.weight", "to_out.weight"}
    assert head(v1) - norms == {
        f"attn.{key}"
        for key in (
            "q_proj_weight",
            "k_proj_weight",
            "v_proj_weight",
            "in_proj_bias",
            "out_proj.weight",
            "out_proj.bias",
        )
    }
    others = dict.fromkeys(
        ["text.cls_emb", "visual.proj_contrast", "visual.attn_pool_caption.query", "logit_scale"]
    )
    assert (
        v1.renamed({f"visual.{key}": 0 for key in v1.state_dict()} | others).keys() == v1.state_dict().keys()
    )
    assert (
        v15.renamed({"trunk.pos_embed": torch.randn(1, 197, 1024)})["trunk.pos_embed"].shape
        == v15.trunk.pos_embed.shape
    )


def test_conch_v15_pools_as_multihead_attention_does():
    from mil.encoders.conch import _PoolV15

    pool, tokens = _PoolV15(32, 48), torch.randn(2, 5, 48)
    reference = torch.nn.MultiheadAttention(32, 8, bias=False, kdim=48, vdim=48, batch_first=True)
    weights = pool.to_q.weight, *pool.to_kv.weight.chunk(2), pool.to_out.weight
    reference.load_state_dict(
        dict(zip(("q_proj_weight", "k_proj_weight", "v_proj_weight", "out_proj.weight"), weights))
    )
    expected = reference(pool.ln_q(pool.query).expand(2, 1, 32), pool.ln_k(tokens), pool.ln_k(tokens))[0][
        :, 0
    ]
    torch.testing.assert_close(pool(tokens), expected)


@pytest.mark.parametrize(
    ("name", "kind"), [("phikon", "ViT"), ("phikon_v2", "Dinov2"), ("midnight", "Dinov2")]
)
def test_hugging_face_encoders_on_a_small_model_of_their_kind(name, kind, tmp_path):
    config = getattr(transformers, f"{kind}Config")(
        hidden_size=24, num_hidden_layers=1, num_attention_heads=2, image_size=224
    )
    source, images = transformers.AutoModel.from_config(config).eval(), torch.randn(2, 3, 224, 224)
    source.save_pretrained(tmp_path)
    tokens = source(images).last_hidden_state
    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1) if name == "midnight" else tokens[:, 0]
    torch.testing.assert_close(make(name, weights=tmp_path).load()(images), expected)
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="missing"):
        make(name, weights=tmp_path).load()


STAND_IN = """
import torch, transformers
class Settings(transformers.PretrainedConfig):
    model_type = "stand_in"
class Model(transformers.PreTrainedModel):
    config_class = Settings
    def __init__(self, config):
        super().__init__(config)
        self.scale = torch.nn.Parameter(torch.tensor(2.0))
        self.post_init()
    def encode_slide_from_patch_features(self, features, coords, patch_size_lv0):
        assert features.dtype == torch.float32 and coords.dtype == torch.int64 and coords.shape == (1, 3, 2)
        return features.mean(1) * self.scale + patch_size_lv0
    def slide_representations(self, features):
        return {"image_embedding": features.mean(1) * self.scale, "image_latents": features}
"""


def test_remote_code_runs_only_where_it_was_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    (tmp_path / "stand_in.py").write_text(STAND_IN)
    (tmp_path / "config.json").write_text(
        '{"model_type": "stand_in", "auto_map": {"AutoConfig": "stand_in.Settings", "AutoModel":'
        ' "stand_in.Model"}}'
    )
    save_file({"scale": torch.tensor(3.0)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="custom code"):
        make("phikon_v2", weights=tmp_path).load()
    inputs = torch.ones(3, 4), torch.zeros(3, 2).long(), 512
    assert make("titan", weights=tmp_path).load()(*inputs).tolist() == [515] * 4
    assert make("prism", weights=tmp_path).load()(*inputs).tolist() == [3] * 4


def test_slide_encoders_know_their_tiles():
    found = {
        name: [node(name)["tiles"][key] for key in ("hub", "tile_px", "mpp")]
        for name in ("titan", "prism", "madeleine", "gigapath")
    }
    assert found == {
        "titan": ["MahmoodLab/conchv1_5", 512, 0.5],
        "prism": ["paige-ai/Virchow", 224, 0.5],
        "madeleine": ["MahmoodLab/CONCH", 256, 1.0],
        "gigapath": ["prov-gigapath/prov-gigapath", 256, 0.5],
    }


def test_a_gated_model_says_how_to_get_access(monkeypatch):
    import huggingface_hub

    def refuse(*arguments):
        raise huggingface_hub.errors.LocalEntryNotFoundError("403")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"request access at https://huggingface.co/MahmoodLab/UNI"):
        Weights("MahmoodLab/UNI").state()


def layers(state):
    def linear(key, x):
        return F.linear(x, state[f"{key}.weight"], state[f"{key}.bias"])

    def norm(key, x, eps=1e-5):
        return F.layer_norm(x, x.shape[-1:], state[f"{key}.weight"], state[f"{key}.bias"], eps)

    return linear, norm


def test_madeleine_follows_its_description(tmp_path):
    state = {
        key: value + 0.05 * torch.randn_like(value) for key, value in make("madeleine").state_dict().items()
    }
    assert (len(state), sum(value.numel() for value in state.values())) == (40, 4_996_740)
    torch.save({f"module.{key}": value for key, value in state.items()}, tmp_path / "model.pt")
    (linear, norm), features = layers(state), torch.randn(7, 512)
    x, pooled = features, torch.zeros(2048)
    for first in (0, 4, 8):
        x = F.gelu(norm(f"wsi_embedders.pre_attn.{first + 1}", linear(f"wsi_embedders.pre_attn.{first}", x)))
    for head in range(4):
        own, key = x[:, head::4], f"wsi_embedders.attn.{head}.attention_"
        scores = linear(key + "c", linear(key + "a.0", own).tanh() * linear(key + "b.0", own).sigmoid())
        pooled[head::4] = scores[:, 0].softmax(0) @ own
    torch.testing.assert_close(
        make("madeleine", weights=tmp_path).load()(features, None, 0), linear("projector", pooled)
    )


def plain_dilated_attention(q, k, v, branches):
    """(tokens, heads, width), one head and segment at a time."""
    tokens, heads, width = q.shape
    outputs, weights = (
        torch.zeros(len(branches), 3 * tokens + 32, heads, width),
        torch.full((len(branches), 3 * tokens + 32, heads), -1e8),
    )
    for (branch, (length, ratio)), head in itertools.product(enumerate(branches), range(heads)):
        length = min(length, tokens)
        padded = math.ceil(length / ratio) * ratio
        for segment in range(math.ceil(tokens / length)):
            parts = (x[segment * length : (segment + 1) * length, head] for x in (q, k, v))
            offset = head * ratio // heads
            sq, sk, sv = (F.pad(x, (0, 0, 0, padded - len(x)))[offset::ratio] for x in parts)
            scores, places = (
                sq @ sk.T * width**-0.5,
                slice(segment * padded + offset, (segment + 1) * padded, ratio),
            )
            outputs[branch, places, head], weights[branch, places, head] = (
                scores.softmax(1) @ sv,
                scores.logsumexp(1),
            )
    return (outputs * weights.softmax(0)[..., None]).sum(0)[:tokens]


@pytest.mark.parametrize("tokens", [2, 17, 70])
def test_dilated_attention_with_its_padding(tokens):
    qkv, branches = torch.randn(3, tokens, 16, 6), [(8, 1), (13, 2), (20, 4), (27, 8), (999, 16)]
    found = gigapath.dilated_attention(qkv.transpose(1, 2), branches).transpose(0, 1)
    torch.testing.assert_close(found, plain_dilated_attention(*qkv, branches))


@torch.no_grad()
def test_gigapath_follows_its_description():
    model = make("gigapath").eval()
    state = model.state_dict()
    assert (len(state), sum(value.numel() for value in state.values())) == (247, 86_330_880)
    (linear, norm), features, cells = (
        layers(state),
        torch.randn(3, 1536),
        torch.tensor([[5, 0], [2, 1], [900, 1]]),
    )
    rates = 10000 ** -(torch.arange(192.0).double() / 192)
    i, j = cells.T[..., None] * rates
    x = linear("patch_embed.proj", features) + torch.cat([j.sin(), j.cos(), i.sin(), i.cos()], 1).float()
    x = torch.cat([state["cls_token"][0], x])
    for key in (f"encoder.layers.{block}." for block in range(12)):
        qkv = (
            linear(f"{key}self_attn.{part}_proj", norm(key + "self_attn_layer_norm", x)).view(4, 16, 48)
            for part in "qkv"
        )
        heard = plain_dilated_attention(*qkv, gigapath.BRANCHES).flatten(1)
        x = x + linear(key + "self_attn.out_proj", norm(key + "self_attn.inner_attn_ln", heard))
        x = x + linear(
            key + "ffn.fc2",
            norm(
                key + "ffn.ffn_layernorm", F.gelu(linear(key + "ffn.fc1", norm(key + "final_layer_norm", x)))
            ),
        )
    found = model(features.flip(0), cells.flip(0) * 512 + 7, 512)
    torch.testing.assert_close(found, norm("norm", x[1:].mean(0), 1e-6), atol=1e-4, rtol=1e-4)
