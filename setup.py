"""Hands the native module to CMake. Everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

OPTIONS = {"RESOLVENT_CUDA": "auto", "RESOLVENT_CUDA_ARCHS": "", "RESOLVENT_WERROR": "OFF"}


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        tree = os.environ.get("RESOLVENT_BUILD_DIR") or self.build_temp
        package = Path(self.get_ext_fullpath(extension.name)).resolve().parent
        settings = {name: os.environ.get(name) or default for name, default in OPTIONS.items()}
        settings |= {
            "CMAKE_BUILD_TYPE": "Release",
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        definitions = [f"-D{name}={value}" for name, value in settings.items()]
        # The cache names tools in the last build's discarded environment. CMake's own --fresh
        # would also throw away the object files.
        Path(tree, "CMakeCache.txt").unlink(missing_ok=True)
        self.spawn(["cmake", "-S", ".", "-B", tree, "-G", "Ninja", *definitions])
        self.spawn(["cmake", "--build", tree])
        self.spawn(["cmake", "--install", tree, "--strip", "--prefix", str(package)])


setup(ext_modules=[Extension("resolvent._kernels", [])], cmdclass={"build_ext": CMakeBuild})
