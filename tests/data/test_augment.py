import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms import v2

from cltune.data.augment import DRAWS, flip_crop, rand_augment


def batch(count, shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    x = 0.1 + 0.8 * torch.rand(count, *shape, generator=generator, dtype=dtype)
    return x, torch.rand(count, DRAWS, generator=generator)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("shape", "down", "across"), [((3, 32, 32), 4, 4), ((1, 5, 5), 1, 1), ((3, 16, 24), 2, 3)]
)
def test_flip_crop_equals_padding_slicing_and_flipping(shape, down, across, layout):
    x, draws = batch(40, shape, torch.float64)
    result = flip_crop(x.contiguous(memory_format=layout), draws)
    assert result.is_contiguous(memory_format=layout)
    for image, draw, got in zip(x, draws, result, strict=True):
        top, left = int(draw[1] * (2 * down + 1)), int(draw[2] * (2 * across + 1))
        crop = F.pad(image, (across, across, down, down))[:, top : top + shape[1], left : left + shape[2]]
        assert torch.equal(got, crop.flip(2) if draw[0] < 0.5 else crop)


@pytest.mark.parametrize("magnitude", [0, 9, 14, 30])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 20)])
def test_rand_augment_equals_torchvision_for_every_operation_and_sign(shape, magnitude):
    x, draws = batch(28, shape)
    draws[:, 3] = (torch.arange(28) % 14 + 0.5) / 14
    draws[:, 4] = (torch.arange(28) // 14) * 0.9
    result = rand_augment(x.contiguous(memory_format=torch.channels_last), draws, magnitude)
    reference = v2.RandAugment(1, magnitude)
    for row, (name, (magnitudes, signed)) in enumerate(2 * list(reference._AUGMENTATION_SPACE.items())):
        levels = magnitudes(31, *shape[1:])
        amount = 0.0 if levels is None else float(levels[magnitude]) * (-1 if signed and row < 14 else 1)
        expected = reference._apply_image_or_video_transform(
            x[row], name, amount, reference.interpolation, reference._fill
        )
        torch.testing.assert_close(result[row], expected, msg=name)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("augment", [flip_crop, lambda x, draws: rand_augment(x, draws, 14)])
def test_an_example_depends_on_its_own_pixels_and_draws_alone(augment, dtype):
    x, draws = batch(100, (3, 16, 16), dtype)
    before, random_state = x.clone(), torch.get_rng_state()
    together = augment(x, draws)
    alone = torch.cat([augment(x[row : row + 1], draws[row : row + 1]) for row in range(100)])
    assert together.dtype == dtype
    assert torch.equal(together, alone)
    assert torch.equal(x, before)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_the_two_augmentations_use_separate_draws():
    x, draws = batch(30, (3, 8, 8))
    other = 1 - draws
    assert torch.equal(flip_crop(x, draws), flip_crop(x, torch.cat([draws[:, :3], other[:, 3:]], 1)))
    assert torch.equal(
        rand_augment(x, draws, 14), rand_augment(x, torch.cat([other[:, :3], draws[:, 3:]], 1), 14)
    )


def test_a_draw_rounded_up_to_one_takes_the_last_choice():
    x, _ = batch(2, (3, 8, 8))
    ones, almost = torch.ones(2, DRAWS), torch.full((2, DRAWS), 0.999)
    assert torch.equal(flip_crop(x, ones), flip_crop(x, almost))
    assert torch.equal(rand_augment(x, ones, 14), rand_augment(x, almost, 14))
