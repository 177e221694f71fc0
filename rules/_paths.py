"""What a file's path says about it."""


def is_in_a_test_folder(path: str) -> bool:
    return not {"test", "tests"}.isdisjoint(path.split("/"))
