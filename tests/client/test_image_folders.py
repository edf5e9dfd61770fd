import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import modeldeed
from modeldeed import datafiles
from modeldeed.datafiles import Pixels
from modeldeed_protocol.errors import BadInput
from support.commands import run

PICTURE = np.random.default_rng(0).integers(2, size=(6, 8, 3), dtype=np.uint8) * 255


def save(name, image=None, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(PICTURE)).save(name, **options)


def pixels(folder, **options):
    return (255 * np.asarray(datafiles.read(Path(folder), **options).inputs)).round().transpose(0, 2, 3, 1)


def test_an_image_is_the_same_however_it_was_saved():
    image, turned = Image.fromarray(PICTURE), Image.Exif()
    turned[0x0112] = 6
    save("in/plain.png")
    save("in/upper.BMP")
    save("in/palette.png", image.quantize(8), transparency=bytes([255] * 7 + [128]))
    save("in/rgba.png", image.convert("RGBA"))
    save("in/cmyk.tiff", image.convert("CMYK"))
    save("in/turned.png", image.transpose(Image.Transpose.ROTATE_90), exif=turned)
    for litter in (".DS_Store", "._plain.png", "Thumbs.db", "__MACOSX/plain.png", ".ipynb_checkpoints/plain.png"):
        Path("in", litter).parent.mkdir(exist_ok=True)
        Path("in", litter).write_bytes(b"\0")
    assert np.array_equal(pixels("in"), [PICTURE] * 6)


def test_grey_images_have_one_channel_until_one_has_colour():
    grey = PICTURE[:, :, 0] // 2
    save("in/1.png", Image.fromarray(grey))
    save("in/2.png", Image.fromarray(grey.astype(np.uint16) * 257))
    assert np.array_equal(pixels("in"), [grey[:, :, None]] * 2)
    save("in/3.png")
    assert np.array_equal(pixels("in")[:2], [np.dstack([grey] * 3)] * 2)


def test_images_come_in_natural_order_at_the_commonest_size_or_the_one_asked_for():
    for number, size in ((10, (8, 6)), (9, (40, 40)), (100, (8, 6)), (1, (3, 5))):
        save(f"in/{number}.JPG", Image.new("RGB", size, (number,) * 3), quality=100)
    assert pixels("in").shape == (4, 6, 8, 3) and pixels("in")[:, 0, 0, 0].tolist() == [1, 9, 10, 100]
    last = datafiles.read(Path("in"), preprocess=Pixels((4, 5, 3), (0.5,), (0.5, 0.25, 1))).inputs[3]
    assert last.shape == (4, 5, 3) and np.allclose(last, (100 / 255 - 0.5) / np.array([0.5, 0.25, 1]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "\ufeffMy pets\r\nfile;label\r\n10.png;dog\r\n9.PNG;cat\r\n"),
        ("labels.txt", "10.png dog\n9.png cat\n"),
        ("train.csv", "id,breed\n10,dog\n9,cat\n"),
        ("labels.tsv", "dog\tpictures\\10.png\ncat\tpictures\\9.png\n"),
        ("metadata.jsonl", '{"file_name": "10.png", "label": "dog"}\n{"file_name": "9.png", "label": "cat"}\n'),
    ],
)
def test_a_labels_file_is_matched_by_name(name, text):
    save("in/pictures/9.png")
    save("in/pictures/10.png")
    Path("in", name).write_bytes(text.encode())
    assert datafiles.read(Path("in")).labels.tolist() == ["cat", "dog"]


def test_subfolders_are_classes_and_other_files_are_mentioned():
    for name in ("10/a.png", "9/deeper/b.png", "9/a.png"):
        save(f"in/{name}")
    Path("in/9/c.heic").write_bytes(b"")
    Path("in/9/loop").symlink_to("..")
    data = datafiles.read(Path("in"))
    assert (data.names, data.labels.tolist()) == (("9/a.png", "9/deeper/b.png", "10/a.png"), ["9", "9", "10"])
    assert "9/c.heic" in data.notes[0]


@pytest.mark.parametrize(
    ("images", "files", "message"),
    [
        ([], {"notes.md": ""}, "holds no JPEG"),
        (["a.png"], {"b.jpg": "<html>"}, "b.jpg is not a whole image"),
        (["a.png", "b.bmp"], {}, "probes a.png and b.bmp are the same"),
        (["a.png", "cat/b.png"], {}, "a.png is in no subfolder"),
        (["train/cat/a.png", "test/cat/b.png"], {}, "splits of a data set"),
        (["a.png", "b.png"], {"labels.csv": "file,label\na.png,0\n"}, "no label for 1, such as b.png"),
        (["a.png"], {"labels.csv": "file,label\na.png,0\nc.png,1\n"}, "c.png, in line 3 .* not among"),
        (["a.png"], {"labels.csv": "file,label\na.png,0\na.png,1\n"}, "second label"),
    ],
)
def test_a_folder_that_is_wrong_or_ambiguous_is_refused(images, files, message):
    Path("in").mkdir()
    for name in images:
        save(f"in/{name}")
    for name, text in files.items():
        Path("in", name).write_text(text)
    with pytest.raises(BadInput, match=message):
        modeldeed.commit("in", 10, "mark")
    assert modeldeed.list_deeds() == {}


def test_the_command_commits_images_as_a_hugging_face_folder_prepares_them():
    for number in range(50):
        save(f"in/{number}.png", Image.new("L", (20 + number, 20), number))
    settings = {"image_processor_type": "ViTImageProcessor", "size": 4, "image_mean": 0.5, "image_std": 0.25}
    Path("model").mkdir()
    Path("model/preprocessor_config.json").write_text(json.dumps(settings))
    run("commit", "in", "--preprocessor", "model", "--classes", 10, "--name", "mark")
    probes = modeldeed.load("mark").probes
    assert probes.shape == (50, 3, 4, 4)
    assert np.allclose(probes[:, 0, 0, 0], (np.arange(50) / 255 - 0.5) / 0.25)


def test_a_list_of_images_and_a_folder_of_examples_are_prepared_alike(home):
    save("examples/0/a.png", Image.new("RGB", (30, 30), "white"))
    save("examples/1/a.png")
    images = [Image.new("L", (4, 4), number) for number in range(50)]
    assert modeldeed.commit(images, 10, "mark", examples="examples").probes.shape == (50, 1, 4, 4)
    assert (np.load(home.path / "vault/mark/calibration.npz")["inputs"][0] == np.ones((1, 4, 4))).all()
