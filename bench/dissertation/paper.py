"""The numbers that Gilton's dissertation (2021) prints. Nothing here was measured by us."""

Table = dict[str, dict[str, float]]
"""table[method][problem]"""


def _table(problems: str, rows: dict[str, tuple[float, ...]]) -> Table:
    return {name: dict(zip(problems.split(), row, strict=True)) for name, row in rows.items()}


# Median PSNR on CIFAR-10.
TABLE_2_1 = _table(
    "inpaint deblur deblur+noise cs2 cs8 sr4 sr10",
    {
        "NN": (28.20, 36.55, 29.43, 33.83, 25.15, 24.48, 23.09),
        "PNN": (28.40, 37.83, 30.47, 33.75, 23.43, 26.06, 21.79),
        "GDN": (27.76, 31.25, 29.02, 34.99, 25.00, 24.49, 20.47),
        "MoDL": (28.18, 34.89, 29.72, 33.47, 23.72, 24.54, 21.90),
        "TNRD": (27.87, 34.84, 29.70, 32.74, 25.11, 23.84, 21.99),
        "ResAuto": (29.05, 31.04, 25.24, 18.51, 9.29, 24.84, 21.92),
        "CSGM": (17.88, 15.20, 14.61, 17.99, 19.33, 16.87, 16.66),
        "TV": (25.90, 27.57, 26.64, 25.41, 20.68, 24.71, 20.68),
    },
)

# Mean PSNR on SpaceNet.
TABLE_2_3 = _table("patchwise whole", {"RED": (26.60, 21.02), "NN": (31.90, 18.34)})

# Means on CelebA and fastMRI.
_CHAPTER_4 = "deblur1 deblur2 cs4 mri8 mri4"
TABLE_4_1_PSNR = _table(
    _CHAPTER_4,
    {
        "TV": (26.79, 31.31, 26.04, 26.64, 31.22),
        "PnP-Prox": (29.77, 35.25, 27.79, 28.45, 31.56),
        "PnP-ADMM": (29.95, 35.61, 27.85, 28.39, 31.92),
        "RED": (29.78, 35.22, 27.80, 29.89, 32.37),
        "DU-Grad": (32.23, 36.10, 29.32, 31.13, 32.44),
        "DU-Prox": (31.64, 36.92, 29.65, 30.97, 32.49),
        "DU-ADMM": (31.45, 36.14, 29.09, 31.82, 32.56),
        "Neumann": (32.39, 36.24, 29.59, 31.64, 32.62),
        "DE-Grad": (32.43, 37.99, 31.46, 32.01, 33.41),
        "DE-Prox": (31.87, 37.84, 31.51, 31.02, 33.66),
        "DE-ADMM": (32.30, 37.95, 31.64, 31.38, 33.72),
    },
)
TABLE_4_1_SSIM = _table(
    _CHAPTER_4,
    {
        "TV": (0.86, 0.90, 0.83, 0.78, 0.88),
        "PnP-Prox": (0.88, 0.96, 0.87, 0.85, 0.89),
        "PnP-ADMM": (0.89, 0.96, 0.87, 0.85, 0.89),
        "RED": (0.89, 0.96, 0.86, 0.88, 0.90),
        "DU-Grad": (0.93, 0.97, 0.88, 0.89, 0.91),
        "DU-Prox": (0.93, 0.97, 0.89, 0.88, 0.91),
        "DU-ADMM": (0.93, 0.97, 0.88, 0.88, 0.91),
        "Neumann": (0.94, 0.97, 0.89, 0.89, 0.92),
        "DE-Grad": (0.94, 0.98, 0.93, 0.89, 0.91),
        "DE-Prox": (0.93, 0.97, 0.93, 0.88, 0.92),
        "DE-ADMM": (0.94, 0.98, 0.93, 0.89, 0.92),
    },
)
