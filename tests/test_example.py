import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "stolen_garments.py"
DATA = os.environ.get("FASHION_MNIST")


@pytest.mark.skipif(not DATA, reason="install Debian's dataset-fashion-mnist, or set FASHION_MNIST to its folder")
def test_the_stolen_copy_is_upheld_and_the_independent_model_is_not():
    figures = json.loads(subprocess.check_output([sys.executable, EXAMPLE, DATA]))
    accuracy, stolen, independent = figures["test_accuracy"], figures["stolen"], figures["independent"]
    assert min(accuracy.values()) > 88
    assert accuracy["base"] - accuracy["marked"] <= 1
    assert stolen["outcome"] == "upheld" and stolen["opened"] <= 150
    assert independent["outcome"] == "not shown"
    assert stolen["audit_follows"] and independent["audit_follows"]
