"""Files as other programs write them, made without the code under test."""

import shutil
import subprocess

import h5py
import numpy as np
import pytest

needs_bart = pytest.mark.skipif(shutil.which("bart") is None, reason="BART is not installed")


def bart(*arguments):
    subprocess.run(["bart", *map(str, arguments)], check=True, capture_output=True)


def noise(*shape, seed=0, dtype=np.complex64):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imag).astype(dtype)


def centered_ifft(values, axes):
    shifted = np.fft.ifftn(np.fft.ifftshift(values, axes), axes=axes, norm="ortho")
    return np.fft.fftshift(shifted, axes)


def save_npy(path, values):
    with path.open("wb") as file:
        np.save(file, values)
    return path


def save_cfl(stem, values):
    sizes = " ".join(map(str, values.shape))
    stem.with_name(stem.name + ".hdr").write_text(f"# Dimensions\n{sizes} \n")
    stem.with_name(stem.name + ".cfl").write_bytes(values.astype("<c8").tobytes(order="F"))
    return stem


def load_cfl(stem):
    sizes = map(int, stem.with_suffix(".hdr").read_text().splitlines()[1].split())
    return np.fromfile(stem.with_suffix(".cfl"), "<c8").reshape(tuple(sizes), order="F")


def on_bart_axes(values, axes):
    """Move each axis of ``values`` to the given one of BART's 16."""
    padded = values.reshape(values.shape + (1,) * (16 - values.ndim))
    return np.moveaxis(padded, range(values.ndim), axes)


def save_mat73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            if isinstance(values, str):
                stored, kind = np.array([[ord(letter)] for letter in values], np.uint16), "char"
            else:
                stored = np.atleast_2d(values).T
                kind = "single" if stored.real.dtype == np.float32 else "double"
            if stored.dtype.kind == "c":
                stored = np.rec.fromarrays([stored.real, stored.imag], names="real,imag")
            dataset = file.create_dataset(name, data=stored, compression="gzip")
            dataset.attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def ismrmrd_header(encoded, recon, center=None, maximum=None):
    center = encoded[1] // 2 if center is None else center
    maximum = encoded[1] - 1 if maximum is None else maximum
    matrix = "<matrixSize><x>{}</x><y>{}</y><z>1</z></matrixSize>".format
    return f"""<?xml version="1.0" encoding="utf-8"?>
    <ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>
      <encodedSpace>{matrix(*encoded)}</encodedSpace>
      <reconSpace>{matrix(*recon)}</reconSpace>
      <encodingLimits><kspace_encoding_step_1>
        <minimum>0</minimum><maximum>{maximum}</maximum><center>{center}</center>
      </kspace_encoding_step_1></encodingLimits>
    </encoding></ismrmrdHeader>"""


def save_h5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
    return path
