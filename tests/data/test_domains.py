"""Image folders with domains, and one test set for all tasks. A pixel tells which file an image came from."""

from itertools import product

import numpy as np
import pytest
from PIL import Image

from cltune.data import Benchmark
from cltune.data.factory import as_benchmark
from cltune.data.sources.arrays import npz
from cltune.data.sources.folders import folders
from cltune.data.tasks import make_tasks
from cltune.errors import OptionError
from cltune.spec import InputOptions, Split

DOMAINS, CLASSES, COUNT = ("art", "photo", "sketch"), ("bike", "chair", "train"), 5
IMAGES = list(product(range(3), range(3), range(COUNT)))


def write(root, pattern, images=IMAGES):
    """Image i of class c in domain d has the shade 40 + 50d + 10c + i. The last of each is for testing."""
    for d, c, i in images:
        split = "test" if i == COUNT - 1 else "train"
        path = root / pattern.format(domain=DOMAINS[d], name=CLASSES[c], split=split) / f"{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), 40 + 50 * d + 10 * c + i).save(path)
    return root


def origins(x):
    """Each image's domain, class and number."""
    shade = x[:, 0, 0, 0].astype(int) - 40
    return (shade // 50).tolist(), (shade % 50 // 10).tolist(), (shade % 10).tolist()


def check(data):
    assert (data.classes, data.task_names) == (CLASSES, DOMAINS)
    assert origins(data.x_train)[:2] == (data.task_train.tolist(), data.y_train.tolist())
    assert origins(data.x_test)[:2] == (data.task_test.tolist(), data.y_test.tolist())
    assert (len(data.y_train), len(data.y_test)) == (36, 9)


@pytest.mark.parametrize("pattern", ["{domain}/{name}", "set/{domain}/{name}", "{domain}/images/{name}"])
def test_each_domain_is_a_task_and_gives_up_its_share_of_each_class(tmp_path, pattern):
    check(data := as_benchmark(folders(write(tmp_path, pattern))))
    assert len(set(zip(data.task_test, data.y_test, strict=True))) == 9
    assert "is read as DOMAIN/CLASS/IMAGE" in data.warnings[0]
    assert folders(tmp_path, domains=True).warnings == ()


@pytest.mark.parametrize("pattern", ["{domain}/{split}/{name}", "{split}/{domain}/{name}"])
def test_split_folders_above_or_below_the_domains_are_followed(tmp_path, pattern):
    check(data := folders(write(tmp_path, pattern)))
    assert set(origins(data.x_test)[2]) == {COUNT - 1}


def test_each_domains_own_lists_are_followed_though_file_names_repeat(tmp_path):
    write(tmp_path, "{domain}/{name}")
    for (d, domain), split in product(enumerate(DOMAINS), ("train", "test")):
        numbers = [i for i in range(COUNT) if (i == d) == (split == "test")]
        lines = [f"{domain}/{name}/{i}.png {c}" for c, name in enumerate(CLASSES) for i in numbers]
        (tmp_path / f"{domain}_{split}.txt").write_text("\n".join(lines))
    check(data := folders(tmp_path))
    assert origins(data.x_test)[2] == data.task_test.tolist()


def test_orders_shuffle_whole_domains(tmp_path):
    data, split = folders(write(tmp_path, "{domain}/{name}")), Split("domain", 3)
    sequences = [make_tasks(data, split, order) for order in range(6)]
    assert len({sequence.names for sequence in sequences}) > 1
    for sequence in sequences:
        domains, classes, _ = origins(data.x_train[sequence.train.index])
        assert [DOMAINS[d] for d in domains] == [sequence.names[task] for task in sequence.train.task]
        assert classes == sequence.train.label.tolist()


def test_the_user_can_pool_the_domains_or_call_them_classes(tmp_path):
    write(tmp_path, "{domain}/{name}")
    pooled, flat = folders(tmp_path, own_tasks=False), folders(tmp_path, domains=False)
    assert (pooled.classes, pooled.task_names, flat.classes, flat.task_names) == (CLASSES, (), DOMAINS, ())


@pytest.mark.parametrize("pattern", ["{name}/images", "{name}/{name}-{domain}", "{name}/{split}"])
def test_folders_inside_classes_are_not_taken_for_classes(tmp_path, pattern):
    data = folders(write(tmp_path, f"x{pattern}"))
    assert (data.classes, data.task_names) == (tuple(f"x{name}" for name in CLASSES), ())


def test_named_domains_are_kept_back_to_test_every_task(tmp_path):
    root = write(tmp_path, "{domain}/{name}")
    data = as_benchmark(folders(root, shared_test=("photo",), input_options=InputOptions(groups=False)))
    assert data.task_names == ("art", "sketch")
    assert (set(origins(data.x_train)[0]), origins(data.x_test)[0]) == ({0, 2}, [1] * 15)
    test = make_tasks(data, Split("domain", 2), "natural").test
    assert (test.index.tolist(), test.starts) == ([*range(15)] * 2, (0, 15, 30))


def test_a_test_folder_without_domains_can_be_shared(tmp_path):
    write(tmp_path, "train/{domain}/{name}", [image for image in IMAGES if image[0] < 2])
    write(tmp_path, "test/{name}", [image for image in IMAGES if image[0] == 2])
    with pytest.raises(OptionError, match=r"data\.shared_test = true"):
        folders(tmp_path)
    data = folders(tmp_path, shared_test=True, input_options=InputOptions(groups=False))
    assert origins(data.x_test)[:2] == ([2] * 15, data.y_test.tolist())


@pytest.mark.parametrize("test_tasks", [{}, {"task_test": [3, 3, 7, 7]}])
def test_arrays_with_one_test_set_name_the_option_and_then_share_it(tmp_path, test_tasks):
    y = np.array([0, 1, 0, 1, 2, 3, 2, 3])
    arrays = {"x_train": np.eye(8, dtype="f"), "y_train": y, "task_train": np.repeat([1, 2], 4)}
    arrays |= {"x_test": np.eye(8, dtype="f")[:4], "y_test": np.array([3, 0, 2, 1])}
    np.savez(file := tmp_path / "sessions.npz", **arrays, **test_tasks)
    with pytest.raises(OptionError, match=r"set data\.shared_test = true"):
        npz(file)
    data = as_benchmark(npz(file, shared_test=True))
    assert as_benchmark(Benchmark(**arrays, classes=data.classes, shared_test=True)).content == data.content
    assert make_tasks(data, Split("domain", 2), "natural").test.index.tolist() == [0, 1, 2, 3] * 2
    assert make_tasks(data, Split("class", 2), "natural").test.index.tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        ("{domain}/{name}", {"shared_test": ("foto",)}, "has no task 'foto'. Did you mean 'photo'"),
        ("{domain}/{name}", {"shared_test": DOMAINS}, "leaves no task to train on"),
        ("{domain}/{name}", {"shared_test": ("art",), "test": 0.1}, "so does data.test"),
        ("{split}/{domain}/{name}", {"shared_test": ("art",)}, "has its own"),
        ("x{name}", {"shared_test": True}, "gives no tasks of its own"),
        ("x{name}", {"domains": True}, "data.domains: .* is not laid out"),
    ],
)
def test_keys_that_do_not_fit_the_folders_are_refused(tmp_path, pattern, options, message):
    with pytest.raises(OptionError, match=message):
        folders(write(tmp_path, pattern), **options)
