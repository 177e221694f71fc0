"""Uses torchvision's data sets and readers with none of their files."""

import numpy as np
import torch
from checks import raises, run_checks
from torchvision import datasets, io, transforms

TO_TENSOR = {"transform": transforms.ToTensor()}


def check_those_in_memory_have_their_true_lengths_and_shapes():
    for dataset, length, shape in [
        (datasets.MNIST("data", download=True, **TO_TENSOR), 60_000, (1, 28, 28)),
        (datasets.FashionMNIST("data", train=False, **TO_TENSOR), 10_000, (1, 28, 28)),
        (datasets.EMNIST("data", "mnist", download=True, **TO_TENSOR), 60_000, (1, 28, 28)),
        (datasets.USPS("data", download=True, **TO_TENSOR), 7291, (1, 16, 16)),
        (datasets.CIFAR10("data", download=True, **TO_TENSOR), 50_000, (3, 32, 32)),
        (datasets.SVHN("data", "test", download=True, **TO_TENSOR), 26_032, (3, 32, 32)),
        (datasets.STL10("data", download=True, **TO_TENSOR), 5000, (3, 96, 96)),
        (datasets.EuroSAT("data", download=True, **TO_TENSOR), 27_000, (3, 64, 64)),
        (datasets.CelebA("data", "valid", download=True, **TO_TENSOR), 19_867, (3, 218, 178)),
    ]:
        assert (len(dataset), dataset[0][0].shape) == (length, shape), dataset
        assert not dataset[0][0].equal(dataset[1][0])


def check_those_of_files_give_images_and_labels():
    names = ["Imagenette", "GTSRB", "Food101", "Flowers102", "DTD", "OxfordIIITPet", "StanfordCars"]
    for dataset in [
        datasets.ImageNet("data", split="val", **TO_TENSOR),
        *(getattr(datasets, name)("data", download=True, **TO_TENSOR) for name in names),
    ]:
        image, label = dataset[len(dataset) - 1]
        assert (image.shape, 0 <= label < len(dataset.classes)) == ((3, 256, 256), True), dataset
    image, mask = datasets.VOCSegmentation("data", download=True)[0]
    assert (image.size, mask.mode) == (mask.size, "L")


def check_a_subclass_keeps_the_attributes():
    class Indexed(datasets.CIFAR100):
        def __getitem__(self, index):
            return index, *super().__getitem__(index)

    dataset = Indexed("data", train=False, download=True)
    assert (dataset.data.shape, len(set(dataset.targets)), len(dataset.classes)) == ((10_000, 32, 32, 3), 100, 100)
    assert dataset[7][::2] == (7, dataset.targets[7])


def check_one_without_a_stand_in_downloads_nothing():
    assert raises("not found", lambda: datasets.Country211("data", download=True))


def check_folders_are_filled():
    images = datasets.ImageFolder("/no/such/imagenet/val", **TO_TENSOR)
    assert (len(images), len(images.classes), images[0][0].shape) == (1280, 10, (3, 256, 256))
    arrays = datasets.DatasetFolder("data/val/features", np.load, extensions=(".npy",))
    assert (len(arrays), arrays[0][0].dtype) == (1280, np.float32)


def check_the_native_reader_finds_an_image():
    image = io.decode_jpeg(io.read_file("data/named/1.jpg"))
    assert (image.shape, image.dtype) == ((3, 256, 256), torch.uint8)
    assert io.read_image("data/named/2.png").shape == (3, 256, 256)


if __name__ == "__main__":
    run_checks(globals())
