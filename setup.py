"""Builds the compiled modules. Everything else is in pyproject.toml."""

import os
import sys
import sysconfig
from glob import glob

if not (3, 12) <= sys.version_info[:2] <= (3, 15) or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        f"replaytrace needs CPython 3.12 to 3.15 with the GIL, and this is {sys.version}.\n"
        "Get one with `uv python install 3.13`, `pyenv install 3.13` or `conda create -n py313 python=3.13`."
    )

from Cython.Build import cythonize
from setuptools import Extension, setup

RECORDER_ON_LINUX = ("linkage", "any_thread", "libc_files", "libc_others")
# Each module is built from its own folder of csrc, and from these files of the shared folders.
MODULES = {
    "replaytrace.runtime._native": ("recorder", [f"csrc/linux/{name}.c" for name in RECORDER_ON_LINUX]),
    "replaytrace.runtime._sandbox": ("sandbox", ["csrc/linux/sandbox.c"]),
    "replaytrace.runtime._frames": ("frames", ["csrc/cpython/frames.c", "csrc/cpython/allocations.c"]),
    "replaytrace.runtime._objects": ("objects", []),
    "replaytrace.log._decoder": ("decoder", []),
}
SHARED_HEADERS = glob("csrc/*.h") + glob("csrc/cpython/*.h") + glob("csrc/linux/*.h")

# Debug information slows the build. Setting CFLAGS brings it back.
FLAGS = ["-O2", "-fvisibility=hidden", *([] if "CFLAGS" in os.environ else ["-g0"])]

extensions = [
    Extension(
        module,
        [*glob(f"csrc/{folder}/*.pyx"), *sorted(glob(f"csrc/{folder}/*.c")), *shared],
        include_dirs=["csrc"],
        depends=sorted(glob(f"csrc/{folder}/*") + SHARED_HEADERS),
        extra_compile_args=FLAGS,
        libraries=["dl", "pthread"],  # These are apart from the C library in glibc before 2.34.
    )
    for module, (folder, shared) in MODULES.items()
]

setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", language_level=3),
    options={"build_ext": {"parallel": True}},
)
