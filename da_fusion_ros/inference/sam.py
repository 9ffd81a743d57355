"""SAM 2.1 as a source of mask proposals at point prompts. Its weights come from the Hugging Face hub."""

from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from da_fusion_ros.errors import CheckpointError
from da_fusion_ros.inference.devices import summarize_error
from da_fusion_ros.inference.splitting import INPUT_SIDE, LOGIT_SIDE, Proposer

FEATURE_STRIDES = (4, 8, 16)
RGB_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
RGB_STD = np.array([0.229, 0.224, 0.225], np.float32)
MODEL_FILES = ["config.json", "model.safetensors"]


class Sam:
    def __init__(self, name: str, device: str, threads: int) -> None:
        """`name` is a hub repository or a directory. With `threads` 0, torch's thread count is unchanged."""
        try:
            self._model = _load_model(find_model_directory(name)).to(device)
        except Exception as error:  # The hub's HTTP client and transformers share no base class of errors.
            raise CheckpointError(f"cannot load the split_model {name}: {summarize_error(error)}") from error
        self._device = device
        self._threads = threads

    @torch.inference_mode()
    def encode_image(self, rgb: np.ndarray) -> Proposer:
        """Return the proposer for an (H, W, 3) uint8 image, which is stretched to a square."""
        if self._threads:
            torch.set_num_threads(self._threads)
        image = cv2.resize(rgb, (INPUT_SIDE, INPUT_SIDE), interpolation=cv2.INTER_AREA)
        normalized = torch.from_numpy((image / np.float32(255) - RGB_MEAN) / RGB_STD).to(self._device)
        return partial(self._propose_masks, self._model.get_image_embeddings(normalized.permute(2, 0, 1)[None]))

    @torch.inference_mode()
    def _propose_masks(self, embeddings: list[torch.Tensor], cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels = (cells[:, ::-1] + 0.5) * INPUT_SIDE / LOGIT_SIDE - 0.5
        points = torch.tensor(pixels, dtype=torch.float32, device=self._device)[None, :, None]
        output = self._model(image_embeddings=embeddings, input_points=points)
        return output.pred_masks.flatten(0, 2).cpu().numpy(), output.iou_scores.flatten().cpu().numpy()


def find_model_directory(name: str) -> Path:
    """Return the directory `name`, or else the hub repository's cached copy. Only a first call uses the network."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    if (directory := Path(name).expanduser()).is_dir():
        return directory
    cached_paths = {file: try_to_load_from_cache(name, file) for file in MODEL_FILES}
    if not all(isinstance(path, str) for path in cached_paths.values()):
        get_hf_file_metadata(hf_hub_url(name, MODEL_FILES[0]))  # Offline, it fails without a download's retries.
    paths = [path if isinstance(path, str) else hf_hub_download(name, file) for file, path in cached_paths.items()]
    return Path(paths[0]).parent


def _load_model(directory: Path) -> Any:
    import transformers  # It takes seconds to import.

    transformers.logging.set_verbosity_error()  # It warns that the published config is that of the video model.
    transformers.logging.disable_progress_bar()
    config: Any = transformers.Sam2Config.from_pretrained(directory)
    config.prompt_encoder_config.image_size = INPUT_SIDE
    config.vision_config.backbone_feature_sizes = [[INPUT_SIDE // stride] * 2 for stride in FEATURE_STRIDES]
    model_class: Any = transformers.Sam2Model
    model, report = model_class.from_pretrained(
        directory, config=config, use_safetensors=True, use_kernels=False, output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"it lacks {len(report['missing_keys'])} of SAM 2's tensors")
    return model
