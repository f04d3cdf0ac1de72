import gzip
import io
import json
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mootcourt import InputError
from mootcourt.data.dataset import SAMPLE, open_dataset

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 10, 12, 3), dtype=np.uint8)
LABELS = np.array([0, 0, 1, 1, 2, 2])


def png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return content.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype("u1").tobytes()


def write_folders(folder):
    for row, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        put(folder / str(label) / f"{row}.PNG", png(image))
    return folder


def write_parquet(folder, labels=LABELS, names=None):
    table = pa.table({"img": [{"bytes": png(image), "path": None} for image in IMAGES], "label": labels})
    if names:
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
        )
    pq.write_table(table, folder / "train-0.parquet")
    return folder / "train-0.parquet"


def write_idx(folder):
    put(folder / "train-labels-idx1-ubyte", idx(LABELS))
    return put(folder / "train-images-idx4-ubyte.gz", gzip.compress(idx(IMAGES)))


def write_npz(folder):
    np.savez(folder / "data.npz", images=IMAGES, labels=LABELS)
    return folder / "data.npz"


def assert_is_the_example(dataset):
    assert np.array_equal(dataset.data.images.permute(0, 2, 3, 1), IMAGES)
    assert dataset.data.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize("write", [write_folders, write_parquet, write_idx, write_npz])
def test_every_form_gives_the_same_images(write, tmp_path):
    assert_is_the_example(open_dataset(write(tmp_path)))
    assert_is_the_example(open_dataset(str(tmp_path)))


@pytest.mark.parametrize(
    "images",
    [
        IMAGES / 255,
        IMAGES / 255 - 3e-8,
        IMAGES.astype("f4"),
        IMAGES.astype("i8"),
        torch.tensor(IMAGES).permute(0, 3, 1, 2),
    ],
    ids=["unit", "float noise", "floats to 255", "int64", "channels first"],
)
@pytest.mark.parametrize("labels", [LABELS[:, None], np.eye(3)[LABELS], LABELS * 9.0 + 1, list("aabbcc")], ids=str)
def test_arrays_as_people_hold_them(images, labels):
    assert_is_the_example(open_dataset((images, labels)))


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        ((IMAGES / 255 - 0.1307) / 0.3081, LABELS, "run from -0.42"),
        (IMAGES * np.nan, LABELS, "NaN"),
        (IMAGES, LABELS[:5], "6 images but 5 labels"),
        (IMAGES, LABELS + 0.5, "whole numbers"),
        (IMAGES, np.ones((6, 3)), "one class for each image"),
        (IMAGES.reshape(6, -1), LABELS, "layout"),
        (IMAGES[:, :3], LABELS, "layout"),
        (IMAGES[:, :4], LABELS, "smallest usable"),
        (IMAGES[:0], LABELS[:0], "no images"),
    ],
)
def test_bad_arrays_name_the_cause(images, labels, cause):
    with pytest.raises(InputError, match=cause):
        open_dataset((images, labels))


def test_keras_archive_keeps_its_test_split(tmp_path):
    np.savez(tmp_path / "k.npz", X_train=IMAGES[:4], y_train=LABELS[:4], X_test=IMAGES[4:], y_test=LABELS[4:])
    dataset = open_dataset(tmp_path / "k.npz")
    assert_is_the_example(dataset)
    assert dataset.is_test.tolist() == [False] * 4 + [True] * 2


def test_pickles_in_an_archive_are_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "d.npz", images=IMAGES, labels=np.array([Payload()] * 6))
    with pytest.raises(InputError, match=r"cannot read .*d\.npz"):
        open_dataset(tmp_path / "d.npz")
    assert not (tmp_path / "ran").exists()


def test_declared_sizes_are_checked_before_reading(tmp_path):
    put(tmp_path / "labels-idx1-ubyte", idx(LABELS))
    with pytest.raises(InputError, match="limit is 8 GiB"):
        open_dataset(put(tmp_path / "images-idx3-ubyte", b"\0\0\x08\x03" + struct.pack(">3I", 2**31, 28, 28)))
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("images.npy", b"")
        archive.filelist[0].file_size = 2**40
    with pytest.raises(InputError, match="limit is 8 GiB"):
        open_dataset(tmp_path / "d.npz")


def test_parquet_class_names_and_withheld_labels(tmp_path):
    dataset = open_dataset(write_parquet(tmp_path, [2, 2, -1, 0, 0, 0], ["zebra", "unused", "ant"]))
    assert dataset.data.classes == ("zebra", "unused", "ant")
    assert dataset.data.labels.tolist() == [2, 2, 0, 0, 0]
    with pytest.raises(InputError, match=r"row 2 .* has no label"):
        open_dataset(write_parquet(tmp_path, [0, None, 1, 1, 1, 1]))
    with pytest.raises(InputError, match="two classes the name 'a'"):
        open_dataset(write_parquet(tmp_path, LABELS, ["a", "b", "a"]))


def test_stray_files_change_nothing(tmp_path):
    write_folders(tmp_path)
    for name in [".DS_Store", "README.txt", "0/Thumbs.db", "0/._0.png", "__MACOSX/0/0.png", ".ipynb_checkpoints/a.png"]:
        put(tmp_path / name, b"junk")
    assert_is_the_example(open_dataset(tmp_path))


def test_splits_match_classes_across_case_and_accents(tmp_path):
    for name in ["seg_train/Caf\u00e9", "seg_train/train", "seg_val/cafe\u0301", "seg_val/TRAIN"]:
        put(tmp_path / name / "a.png", png(IMAGES[0]))
    dataset = open_dataset(tmp_path)
    assert dataset.data.classes == ("Caf\u00e9", "train")
    assert dataset.data.labels.tolist() == [0, 1, 1, 0]
    assert dataset.is_test.tolist() == [False, False, True, True]


def test_pictures_as_people_save_them(tmp_path):
    grey = IMAGES[0, :, :, 0]
    turned = Image.Exif()
    turned[0x0112] = 6
    (tmp_path / "a").mkdir()
    Image.fromarray(grey).save(tmp_path / "a/grey.png")
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "a/alpha.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "a/palette.png")
    Image.fromarray(grey).convert("CMYK").save(tmp_path / "a/cmyk.tif")
    Image.fromarray(grey.astype("u2") * 257).save(tmp_path / "a/deep.png")
    Image.fromarray(np.rot90(grey)).save(tmp_path / "a/turned.png", exif=turned)
    assert np.array_equal(open_dataset(tmp_path).data.images, np.broadcast_to(grey, (6, 3, 10, 12)))


def test_mixed_and_large_sizes_become_one_square(tmp_path):
    for side, width in [(20, 20), (40, 60), (300, 90)]:
        put(tmp_path / "a" / f"{side}.png", png(np.full((side, width), 77, np.uint8)))
    images = open_dataset(tmp_path, max_side=32).data.images
    assert images.shape == (3, 1, 32, 32)
    assert (images == 77).all()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("1/cut.png", png(IMAGES[0])[:80], r"cannot read .*cut\.png"),
        ("1/empty.jpg", b"", r"empty\.jpg: it is not a picture"),
        ("1/phone.HEIC", b"\0" * 40, r"phone\.HEIC"),
        ("3/notes.txt", b"", "holds no images"),
        ("more.npz", b"", "holds both"),
    ],
)
def test_a_bad_member_of_a_folder_is_named(name, content, cause, tmp_path):
    put(write_folders(tmp_path) / name, content)
    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path)


def test_a_link_loop_is_refused(tmp_path):
    (write_folders(tmp_path) / "0/loop").symlink_to(tmp_path)
    with pytest.raises(InputError, match="links to a folder that contains it"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("write", [write_idx, write_npz, write_parquet])
@given(position=st.floats(0, 1, exclude_max=True), change=st.integers(0, 255))
def test_damage_gives_one_line_or_images_never_a_crash(write, position, change, tmp_path_factory):
    path = write(tmp_path_factory.mktemp("damaged"))
    content = bytearray(path.read_bytes())
    at = int(position * len(content))
    content[at] ^= change
    path.write_bytes(content if change else content[:at])
    try:
        outcome = open_dataset(path).data.images.dtype == torch.uint8
    except InputError as error:
        outcome = "\n" not in str(error)
    assert outcome


def test_the_bundled_sample(sample):
    assert SAMPLE.stat().st_size <= 6_000_000
    assert sample.shape == (1, 28, 28)
    assert sample.class_sizes().tolist() == [1260] * 10
    assert sample.classes[9] == "Ankle boot"


def test_real_mnist(shared):
    dataset = open_dataset(shared / "data/mnist")
    assert (len(dataset.data), int(dataset.is_test.sum())) == (70_000, 10_000)
    assert dataset.data[dataset.is_test].class_sizes().tolist() == [
        980,
        1135,
        1032,
        1010,
        982,
        892,
        958,
        1028,
        974,
        1009,
    ]


def test_real_cifar(shared):
    data = open_dataset(shared / "data/cifar10-jpeg/test-00000-of-00001.parquet").data
    assert (data.shape, data.classes[:2]) == ((3, 32, 32), ("airplane", "automobile"))
    assert data.class_sizes().tolist() == [1000] * 10
