"""Labels in tables, CIFAR-10's and CelebA's layouts, and sets that are not read whole."""

import io
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_readers import IMAGES, assert_is_the_example, png, put, write_folders

import mootcourt
from mootcourt import InputError
from mootcourt.data import images as stored
from mootcourt.data.dataset import list_dataset, open_dataset
from mootcourt.data.framing import Frame
from mootcourt.data.splits import class_by_class

NAMES = ["0.png", "1.png", "two words.png", "3.png", "caf\u00e9.png", "5.png"]
LABELS = ["ant", "ant", "bee", "bee", "cat", "cat"]


def lines(row, labels=LABELS, names=NAMES):
    return "".join(
        row.format(name=name, label=label, at=at) for at, (name, label) in enumerate(zip(names, labels, strict=True))
    )


def with_pictures(folder, text):
    for name, image in zip(NAMES, IMAGES, strict=True):
        put(folder / "img" / name, png(image))
    return put(folder / "Labels.CSV", text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n" + lines("img/{name},{label}\n"),
        "\ufeffFILE;Label\r\n;\r\n" + lines("{name};{label}\r\n\r\n") + ";\r\n",
        "sep=;\nMy labels;;\n\nLabel;Note;Image\n" + lines('"{label}";a, b;IMG\\{name}\n'),
        lines("{name}\t {label} \r"),
        ",id,breed\n" + lines("{at},{name},{label}\n", names=[name[:-4] for name in NAMES]),
        "file,label\n"
        + lines(
            "./img/{name},{label}\n", ["ant", "ANT ", "bee", "Bee", "cat", "cat"], [name.upper() for name in NAMES]
        ),
        "file;label\n"
        + lines(
            "{name};{label}\n", ["0", "0.0", "01", "1,0", "\uff12", "2.00E+00"], [*NAMES[:4], "cafe\u0301.png", "5.png"]
        ),
        ("file,label\n" + lines("{name},{label}\n")) * 2,
    ],
    ids=["clean", "Excel", "title", "no header", "pandas", "letter case", "numbers", "twice"],
)
def test_a_table_as_people_save_it(text, tmp_path):
    assert_is_the_example(open_dataset(with_pictures(tmp_path, text)))
    assert_is_the_example(open_dataset(tmp_path))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\n0.png,a\n\nlost.png,b", "line 4 .*'lost.png' is not a picture"),
        ("file,label\nlost.png,a\n0.png,b", "line 2 .*'lost.png' is not a picture"),
        ("file,label\n0.png,a\n1.png,", "line 3 .* has no label"),
        ("file,label\n0.png,a\n1.png,#N/A", "line 3 .* has no label"),
        ("file,label\n0.png,a\n0.png,b", "labels 0.png 'b', and an earlier line 'a'"),
        ("file,age,mood\n0.png,1,a", "which column.*#COLUMN"),
        ("a,b\nx,y", "needs a column of picture files"),
        ("file,label\n0.png,é".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_unclear_table_names_the_line_and_the_cause(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        open_dataset(with_pictures(tmp_path, text))


def test_a_column_can_be_chosen_and_a_split_is_kept(tmp_path):
    path = with_pictures(tmp_path, "file,label,Eye Colour,split\n0.png,a,blue,train\n1.png,a,grey,test")
    dataset = open_dataset(f"{path}#eye colour")
    assert (dataset.data.classes, dataset.is_test.tolist()) == (("blue", "grey"), [False, True])


def test_a_stray_table_beside_class_folders_changes_nothing(tmp_path):
    put(write_folders(tmp_path) / "sizes.csv", b"file,size\n0.PNG,9\n")
    assert_is_the_example(open_dataset(tmp_path))


@given(
    st.lists(st.sampled_from(["0.png", "1", "label", "a", ",", ";", '"', "\n", "\r", "\0", "../", " "]), max_size=14)
)
def test_any_table_gives_one_line_or_labelled_images(tmp_path_factory, pieces):
    try:
        outcome = len(open_dataset(with_pictures(tmp_path_factory.mktemp("table"), "".join(pieces))).data) > 0
    except InputError as error:
        outcome = "\n" not in str(error)
    assert outcome


def test_cifars_binary_archive_packed_and_unpacked(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)
    records = [bytes([label]) + image.tobytes() for label, image in zip((9, 0, 3), pixels, strict=True)]
    put(tmp_path / "bin/test_batch.bin", records[2])
    put(tmp_path / "bin/data_batch_1.bin", records[0] + records[1])
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "bin", "cifar-10-batches-bin")
    for source in (tmp_path / "cifar-10-binary.tar.gz", tmp_path / "bin", tmp_path):
        dataset = open_dataset(source)
        assert np.array_equal(dataset.data.images, pixels)
        assert [dataset.data.classes[label] for label in dataset.data.labels] == ["truck", "airplane", "cat"]
        assert dataset.is_test.tolist() == [False, False, True]
    for name, cause in (("cut/test_batch.bin", "cut short"), ("python/test_batch", "is a pickle")):
        with pytest.raises(InputError, match=cause):
            open_dataset(put(tmp_path / name, records[0][:-1]).parent)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Anno/list_attr_celeba.txt", "3\nBald Male Smiling \n1.jpg -1  1  1\n2.jpg -1 -1  1\n3.jpg  1 -1 -1\n"),
        ("list_attr_celeba.csv", "image_id,Bald,Male,Smiling\r\n1.jpg,-1,1,1\r\n2.jpg,-1,-1,1\r\n3.jpg,1,-1,-1\r\n"),
    ],
)
def test_celebas_layout(name, text, tmp_path):
    put(tmp_path / name, text.encode())
    put(tmp_path / "Eval/list_eval_partition.txt", b"1.jpg 0\n2.jpg 0\n3.jpg 2\n")
    for number in (1, 2, 3):
        put(tmp_path / f"img_align_celeba/{number}.png", png(IMAGES[number]))
        put(tmp_path / f"img_celeba/{number}.png", png(IMAGES[0]))
    dataset = open_dataset(tmp_path)
    assert np.array_equal(dataset.data.images.permute(0, 2, 3, 1), IMAGES[1:4])
    assert [dataset.data.classes[label] for label in dataset.data.labels] == ["Male", "Female", "Female"]
    assert dataset.is_test.tolist() == [False, False, True]
    assert open_dataset(f"{tmp_path}#Smiling").data.labels.tolist() == [1, 1, 0]


def test_only_the_rows_asked_for_are_decoded(tmp_path):
    cells = [png(IMAGES[row % 6]) if row in (3, 299, 300, 700) else b"damaged" for row in range(900)]
    pq.write_table(pa.table({"image": cells, "label": [-5, 7] * 450}), tmp_path / "d.parquet", row_group_size=300)
    rows = torch.tensor([700, 3, 300, 299, 3])
    data = list_dataset(tmp_path).load(Frame(), rows).data
    assert np.array_equal(data.images.permute(0, 2, 3, 1), IMAGES[rows % 6])
    assert torch.equal(data.labels, rows % 2)


def test_a_set_too_large_for_memory_trains_to_the_same_model(tested, monkeypatch):
    def trained():
        return mootcourt.train("lenet-small", tested, epochs=1, precision="fp32").model.state_dict()

    expected, mapped, memmap = trained(), [], np.memmap
    monkeypatch.setattr(stored, "IN_MEMORY", 50_000)
    monkeypatch.setattr(np, "memmap", lambda *given, shape: mapped.append(shape[0]) or memmap(*given, shape=shape))
    torch.testing.assert_close(trained(), expected, atol=0, rtol=0)
    assert len(tested[0]) in mapped


def test_an_oversized_picture_is_refused_before_it_is_decoded(tmp_path):
    content = io.BytesIO()
    Image.new("1", (10_000, 10_000)).save(content, "PNG")
    with pytest.raises(InputError, match="exceeds limit"):
        open_dataset(put(tmp_path / "a/huge.png", content.getvalue()).parents[1])


def test_classes_take_turns():
    labels = torch.tensor([0] * 50 + [2] * 3 + [5] * 9)
    order = class_by_class(labels, torch.Generator().manual_seed(0))
    assert sorted(order.tolist()) == [*range(62)]
    assert labels[order[:11]].bincount().tolist() == [4, 0, 3, 0, 0, 4]
