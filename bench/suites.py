"""The modules here that have `comparisons()`, and what the manual calls each."""

SUITES = {
    "mri": "MRI",
    "radon": "Radon",
    "operators": "Blur and downsampling",
    "tv": "Total variation",
    "fixed_point": "Fixed points",
    "patches": "Patches",
    "cut_scores": "Cut scores",
    "experts": "Fields of Experts",
    "deep_variation": "Total Deep Variation",
    "crf": "Correlation and CRFs",
    "stereo": "Stereo and flow",
    "change": "Changes",
    "bandits": "Bandits",
    "methods": "Training steps",
    "interop": "Inside deepinv",
    "restoration": "Restoration",
    "commands": "Commands",
    "twins": "Against the references",
}
