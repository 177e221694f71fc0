"""Guesses from users' identifiers that the device rules make."""

import re

# A variable, flag, function or file that has to do with a checkpoint.
CHECKPOINT_NAME = re.compile(r"ckpt|checkpoint|snapshot|resum|restor|state_?dict", re.IGNORECASE)
# A parameter or a setting that holds a device.
DEVICE_NAME = re.compile(r"device")
# A file that a test runner imports.
TEST_FILE_PATH = re.compile(r"(^|/)(tests?|testing)/|(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$")
