"""Finds a model of the Hugging Face hub or of a folder, and reads its parts without running its code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cltune.errors import OptionError
from cltune.spec import digest
from cltune.support.content import by_content
from cltune.support.downloads import NOT_NOW, may_download
from cltune.support.notices import first_line

_MODEL_FILES = (".json", ".safetensors", ".bin", ".txt", ".model")


@dataclass(frozen=True)
class Checkpoint:
    """arch: a name on the hub, or a folder's whole path. revision: a commit, or a hash of the folder."""

    arch: str
    revision: str

    @classmethod
    def find(cls, arch: str, revision: str | None, folder: Path = Path()) -> "Checkpoint":
        """The weights that these keys mean now. A relative path starts from `folder`."""
        path = folder / Path(arch).expanduser()
        if not (path.is_dir() or arch.startswith((".", "~")) or Path(arch).is_absolute()):
            return cls(arch, _commit(arch, revision))
        if not (path / "config.json").is_file():
            raise OptionError("model.arch", f"there is no {path / 'config.json'}, as save_pretrained writes.")
        files = [file for file in sorted(path.iterdir()) if file.suffix in _MODEL_FILES]
        content = digest({file.name: by_content(file) for file in files})
        if revision not in (None, content):
            raise OptionError("model.revision", f"the files in {path} are {content} now, not {revision}.")
        return cls(str(path.resolve()), content)

    def load(self, reader: str, **settings: Any) -> Any:
        """What one of transformers' classes, such as "AutoModel", makes of it."""
        with _explained(self.arch), _quiet() as transformers:
            return getattr(transformers, reader).from_pretrained(
                self.arch,
                revision=self.revision,
                trust_remote_code=False,
                local_files_only=not may_download.get(),
                **settings,
            )

    @cache  # noqa: B019 (a checkpoint is two strings)
    def reads_text(self) -> bool:
        """Whether it encodes text, and not images. Any other model is refused before its weights are read."""
        config = self.load("AutoConfig")
        from transformers import MODEL_FOR_IMAGE_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

        if config.model_type == "timm_wrapper":
            raise OptionError("model.arch", f'{self.arch} is a model of timm. Set model.name = "timm".')
        text = type(config) in MODEL_FOR_MASKED_LM_MAPPING
        decodes = getattr(config, "is_encoder_decoder", False) or getattr(config, "is_decoder", False)
        if decodes or not (text or type(config) in MODEL_FOR_IMAGE_MAPPING):
            raise OptionError(
                "model.arch",
                f"{self.arch} is a {config.model_type} model, which is no plain encoder of images or of "
                "text, such as ViT, DINOv2 or BERT.",
            )
        if getattr(config, "quantization_config", None):
            raise OptionError("model.arch", f"{self.arch} is quantised. Give the original weights.")
        return text


@cache
def _commit(arch: str, revision: str | None) -> str:
    with _explained(arch):
        from huggingface_hub import hf_hub_download

        file = hf_hub_download(
            arch, "config.json", revision=revision, local_files_only=not may_download.get()
        )
    return Path(file).parent.name


@contextmanager
def _quiet() -> Iterator[Any]:
    """transformers, without the progress bar and the table of unused weights that each run would print."""
    import transformers
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _explained(arch: str) -> Iterator[None]:
    try:
        yield
    except OptionError:
        raise
    except Exception as error:  # the hub's client, its HTTP library and transformers share no narrower type
        if isinstance(error, ModuleNotFoundError) and error.name in ("transformers", "huggingface_hub"):
            raise OptionError(
                "model.name", "transformers is not installed. Run: pip install transformers"
            ) from None
        raise OptionError("model.arch", f"cannot load {arch}: {_cause(error, arch)}") from None


def _cause(error: BaseException, arch: str) -> str:
    from huggingface_hub import errors

    causes = {
        errors.GatedRepoError: "it is gated. Accept its terms on the hub, and run `hf auth login`.",
        errors.RepositoryNotFoundError: "there is no such folder, and the hub has no such model or hides it.",
        errors.RevisionNotFoundError: "it has no such model.revision.",
    }
    for kind, cause in causes.items():
        if isinstance(error, kind) or isinstance(error.__cause__, kind):
            return cause
    origin = error.__cause__ or error
    if isinstance(origin, errors.HfHubHTTPError) and origin.response.status_code in (401, 403):
        return "the hub refuses it. Check its name, and that `hf auth login` has a token that may read it."
    if "trust_remote_code" in str(error):
        return "it needs code of its own, which cltune never runs."
    if not (may_download.get() or Path(arch).is_absolute()):
        return f"it is not all here yet. {NOT_NOW}"
    return first_line(origin)
