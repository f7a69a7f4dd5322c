import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import timm
import torch
from building import make_spec, records, trained
from encoders import SIZES, bert, filled, on_images, on_text, save_vit, vit
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import to_tensor

from cltune.config.settings import Reader
from cltune.engine.final_model import export_model, import_model
from cltune.errors import OptionError
from cltune.models.constants import constants
from cltune.models.from_timm import timm_model
from cltune.models.from_transformers import transformers_model
from cltune.models.lora import DOWN, UP, adapted
from cltune.support.downloads import without_downloads


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path / "cache"))


@pytest.mark.slow
def test_dinov2_gives_what_its_own_processor_and_model_give():
    from transformers import AutoImageProcessor, AutoModel

    try:
        processor, model = (
            kind.from_pretrained("facebook/dinov2-small") for kind in (AutoImageProcessor, AutoModel)
        )
    except OSError:
        pytest.skip("needs the Hugging Face hub")
    coarse = torch.randint(64, 192, (8, 8, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    image = Image.fromarray(coarse.numpy()).resize((40, 60), Image.Resampling.NEAREST)
    ours = transformers_model((3, 60, 40), "facebook/dinov2-small")(to_tensor(image)[None])
    assert torch.cosine_similarity(ours, model(**processor(image, return_tensors="pt")).pooler_output) > 0.99


def test_the_weights_are_in_a_key_and_their_place_is_not(tmp_path):
    def key(folder):
        return make_spec(on_images("er", model__arch=str(folder))).key

    copy = shutil.copytree(vit(), tmp_path / "copy")
    assert key(copy) == key(vit())
    assert Reader(tmp_path).configure(
        on_images("er", model__arch="copy", data__name="digits")
    ).spec.model.options[0] == ("arch", str(copy))
    spec = make_spec(on_images("er", model__arch=str(copy)))
    assert key(save_vit(copy, seed=1)) != spec.key
    with pytest.raises(OptionError, match=r"model\.revision: the files in"):
        spec.model.build((1, 8, 8))


def test_frozen_weights_exist_once_and_a_kept_model_needs_none(tmp_path):
    specs = [make_spec(on_images("ewc", train__ema=0.8), seed) for seed in (0, 1)]
    first, second = trained(*specs)
    frozen, twins = constants(first.module), constants(second.module)
    stored = load_file(f"{vit()}/model.safetensors")
    assert sum(p.sum() for p in frozen.values()).item() == pytest.approx(
        sum(v.double().sum() for v in stored.values()).item()
    )
    assert [p.data_ptr() for p in frozen.values()] == [p.data_ptr() for p in twins.values()]
    size = 4 * 2 * 2 * 16 + 10 * 17
    state = first.state
    assert sum(v.numel() for v in state.params.values()) == state.kept["fisher"].numel() == size
    assert sum(v.numel() for v in state.buffers.values()) == 6  # the mean and the deviation

    (tmp_path / "model").write_bytes(export_model(first, 0.8))
    x, net = torch.rand(3, 1, 8, 8).double(), first.net(2, first.averaged(0.8, state, first.averages))
    torch.testing.assert_close(import_model(tmp_path / "model", None)(x), net(x))
    assert len(export_model(first, 0.8)) < sum(p.nbytes for p in frozen.values())
    assert first.history[0]["None"]["bytes"] > sum(p.nbytes for p in frozen.values())


def test_networks_with_other_weights_share_nothing(tmp_path):
    other = make_spec(on_images("finetune", model__arch=save_vit(tmp_path / "other", seed=1)))
    (alone,) = records(other)
    held = trained(make_spec(on_images("finetune")))
    assert held and records(other)[0].traces[0].losses == alone.traces[0].losses


def test_without_lora_every_weight_is_trained():
    (run,) = trained(make_spec(on_images("finetune", model__lora="none")))
    assert len(run.state.params) == len(load_file(f"{vit()}/model.safetensors")) + 2


def test_the_rank_is_searched_and_adam_and_residual_hypernets_are_the_defaults(tmp_path):
    from cltune.config.definition import load_study

    (file := tmp_path / "s.toml").write_text(
        f"data.name = 'digits'\nmodel = {{ name = 'transformers', arch = '{vit()}' }}\ntrain.head_lr = 0.01\n"
        "search.space.'model.lora' = [1, 4]\n"
        "arms = { er = { method.name = 'er' }, h = { method.name = 'hnet' } }"
    )
    er, hypernet = load_study(file).arms
    assert er.values("model.lora") == [1, 4] and er.default.train.optimizer == "adam"
    assert (er.default.train.head_lr, hypernet.default.train.head_lr) == (0.01, None)
    assert all(point.chosen["method.residual"] for point in hypernet.grid)


@pytest.fixture
def seeded_timm(monkeypatch):
    create = timm.create_model

    def created(arch, pretrained, **given):
        torch.manual_seed(0)
        return filled(create(arch, **given | {"depth": 1, "embed_dim": 12, "num_heads": 3}))

    monkeypatch.setattr(timm, "create_model", created)


def test_timms_fused_layer_gets_matrices_for_keys_and_values_only(seeded_timm):
    arch, x = "vit_tiny_patch16_224.augreg_in21k", torch.rand(2, 3, 32, 32)
    plain, lora = (
        timm_model((3, 32, 32), arch, True, 32, None, rank, ("key", "value")) for rank in (None, 2)
    )
    trainable = {name: p for name, p in lora.named_parameters() if p.requires_grad}
    key, value = adapted(trainable)
    assert len(trainable) == 4 and not lora.train().net.net.training
    with torch.no_grad():
        for rows, layer in ((slice(12, 24), key), (slice(24, 36), value)):
            plain.net.blocks[0].attn.qkv.weight[rows] += (
                trainable[layer + UP].normal_() @ trainable[layer + DOWN]
            )
    torch.testing.assert_close(lora(x), plain.eval()(x), rtol=1e-4, atol=1e-4)


def test_prompts_find_their_way_into_timms_transformer(seeded_timm):
    model = {
        "model.name": "timm",
        "model.arch": "vit_tiny_patch16_224.augreg_in21k",
        "model.pretrained": True,
    }
    spec = make_spec(on_images("coda-prompt", method__blocks=1, model__size=16) | model)
    (run,) = trained(spec.stopped_after(1))
    assert not run.state.params["backbone.keys"].equal(run.module.backbone.keys)


@pytest.mark.parametrize("layers", [("query",), ("qkv",)])
def test_matrices_that_a_model_would_pass_by_are_refused(seeded_timm, layers):
    with pytest.raises(OptionError, match=r"model\.lora_layers: this model never calls blocks\.0\.attn\.qkv"):
        timm_model((3, 32, 32), "beit_base_patch16_224.in22k_ft_in22k", True, 32, None, 2, layers)


def test_a_masked_autoencoder_sees_all_patches(tmp_path):
    from transformers import ViTMAEConfig, ViTMAEModel

    shutil.copytree(vit(), tmp_path, dirs_exist_ok=True)
    filled(ViTMAEModel(ViTMAEConfig(image_size=8, patch_size=2, **SIZES))).save_pretrained(tmp_path)
    net, x = transformers_model((3, 8, 8), str(tmp_path)), torch.rand(4, 3, 8, 8)
    torch.testing.assert_close(net(x), net(x))


def edited(name, **changes):
    def edit(folder):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))

    return edit


def with_own_code(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edited("config.json", model_type="own", auto_map={"AutoConfig": "own.Own", "AutoModel": "own.Own"})(
        folder
    )


def without_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["layernorm.weight"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (shutil.rmtree, "there is no .*config.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no file named model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("version git-lfs"), "cannot load"),
        (without_a_weight, "lacks 1 weights, as layernorm.weight"),
        (with_own_code, "needs code of its own"),
        *(
            (edited("config.json", model_type=kind), f"is a {kind} model")
            for kind in ("gpt2", "clip", "wav2vec2")
        ),
        (edited("config.json", model_type="bart", is_encoder_decoder=True), "is a bart model"),
        (edited("config.json", quantization_config={"quant_method": "fp8"}), "is quantised"),
        (edited("preprocessor_config.json", rescale_factor=1), "prepares its images in a way"),
    ],
)
def test_a_folder_that_will_not_do_gives_its_cause(spoil, cause, tmp_path):
    spoil(folder := Path(shutil.copytree(vit(), tmp_path / "model")))
    with pytest.raises(OptionError, match=rf"model\.arch: .*{cause}"):
        make_spec(on_images("er", model__arch=str(folder)))
    assert not (folder / "ran").exists()


def test_kernels_that_a_configuration_names_are_not_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    edited("config.json", attn_implementation="some/kernel")(
        folder := shutil.copytree(vit(), tmp_path / "model")
    )
    assert transformers_model((3, 8, 8), str(folder)).net.net.config._attn_implementation == "sdpa"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub of our own, which answers with the error that a model's name spells. It lists the requests."""
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(code := self.path.split("/")[2])
            self.send_response(403 if code in ("GatedRepo", "Other") else 404)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        yield asked
        server.shutdown()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("GatedRepo", "it is gated"),
        ("Other", "the hub refuses it"),
        ("RepoNotFound", "no such model"),
        ("RevisionNotFound", "no such model.rev"),
    ],
)
def test_a_model_that_the_hub_withholds_gives_its_cause(hub, code, cause):
    with without_downloads(), pytest.raises(OptionError, match="downloads nothing"):
        make_spec(on_images("er", model__arch=f"some/{code}"))
    assert hub == []
    with pytest.raises(OptionError, match=rf"model\.arch: cannot load some/{code}: .*{cause}"):
        make_spec(on_images("er", model__arch=f"some/{code}"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: on_images("er", model__arch=bert()), "model.arch: .* reads text"),
        (lambda: on_text("er", model__arch=vit()), "model.name: the data is text"),
        (lambda: on_text("er", data__tokens=513), "data.tokens: .* from 3 to 512"),
        (lambda: on_text("er", data__permute=True), "data.permute: is not for text"),
        (lambda: on_images("er", model__lora=17), "model.lora: is a rank, and these layers have at most 16"),
        (lambda: on_images("er", model__lora_layers=["fc3"]), "model.lora_layers: no linear layer is 'fc3'"),
        (lambda: on_images("er", model__name="timm", model__arch="test_vit"), "would freeze random weights"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(OptionError, match=message):
        make_spec(settings())


@pytest.mark.slow
def test_a_run_without_them_does_not_import_the_libraries():
    code = "import sys, building; building.trained(building.make_spec());"
    code += "print({'peft', 'transformers'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1]) == b"set()\n"
