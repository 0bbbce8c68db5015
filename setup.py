"""Builds the compiled modules. Everything else is in pyproject.toml."""

import os
import sys
import sysconfig
from glob import glob

if not (3, 12) <= sys.version_info[:2] <= (3, 14) or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        f"replaytrace needs CPython 3.12, 3.13 or 3.14 with the GIL, and this is {sys.version}.\n"
        "Get one with `uv python install 3.13`, `pyenv install 3.13` or `conda create -n py313 python=3.13`."
    )

from Cython.Build import cythonize
from setuptools import Extension, setup

MODULES = {
    "native": "replaytrace.runtime._native",
    "sandbox": "replaytrace.runtime._sandbox",
    "surgery": "replaytrace.runtime._surgery",
    "objects": "replaytrace.runtime._objects",
    "decoder": "replaytrace.log._decoder",
}

# Debug information slows the build. Setting CFLAGS brings it back.
FLAGS = ["-O2", "-fvisibility=hidden", *([] if "CFLAGS" in os.environ else ["-g0"])]

extensions = [
    Extension(
        module,
        [f"csrc/{stem}.pyx", *sorted(glob(f"csrc/{stem}_*.c"))],
        include_dirs=["csrc"],
        depends=sorted(glob(f"csrc/{stem}*.h") + glob(f"csrc/{stem}*.pxi") + ["csrc/compat.h", "csrc/checksum.h"]),
        extra_compile_args=FLAGS,
    )
    for stem, module in MODULES.items()
]

setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", language_level=3, include_path=["csrc"]),
    options={"build_ext": {"parallel": True}},
)
