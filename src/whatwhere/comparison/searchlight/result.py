"""The result of `searchlight`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from whatwhere.datasets.space import Space
from whatwhere.results.result import Result, Table

if TYPE_CHECKING:
    from nibabel import Nifti1Image

FOLDER = "maps"
GROUP = "group"
"""In the names of arrays, it stands in place of a subject's number."""


class Searchlight(Result):
    """Models against the sphere about each voxel. Every image is NaN outside the mask."""

    kind = "searchlight"
    report = "whatwhere.comparison.searchlight.report"

    summary = Table()
    """For each model and subject: the highest score, its place in millimetres, and how many voxels
    are above chance. The mean over subjects has a row too, whose `subject` is "mean of 15" or so."""

    @property
    def maps(self) -> dict[str, dict[str, Nifti1Image]]:
        """The scores, by model and subject, on the subject's grid and with its affine."""
        return self._by_subject("score")

    @property
    def p_maps(self) -> dict[str, dict[str, Nifti1Image]]:
        """The same for p, corrected over a subject's voxels. Empty if there is no test."""
        return self._by_subject("p")

    @property
    def group_maps(self) -> dict[str, Nifti1Image]:
        """The mean over subjects by model, in the voxels that all have. Empty without one grid."""
        return self.images("score", GROUP)

    @property
    def group_p_maps(self) -> dict[str, Nifti1Image]:
        """The same for p, corrected over those voxels."""
        return self.images("p", GROUP)

    def images(self, quantity: str, owner: str) -> dict[str, Nifti1Image]:
        """Give each model's "score" or "p", for the subject with this number or for the group.

        :meta private:
        """
        space = Space.from_arrays(self.arrays, owner)
        if space is None or f"{quantity}/{owner}" not in self.arrays:
            return {}
        images = {}
        models = self.record["settings"]["mapped_models"]
        for model, values in zip(models, self.arrays[f"{quantity}/{owner}"], strict=True):
            images[model] = space.nifti(space.grid(values))
            if self.simulated:
                images[model].header["descrip"] = "simulated data"
        return images

    def _by_subject(self, quantity: str) -> dict[str, dict[str, Nifti1Image]]:
        maps: dict[str, dict[str, Nifti1Image]] = {}
        for owner, subject in self.record["settings"]["mapped_subjects"].items():
            for model, image in self.images(quantity, owner).items():
                maps.setdefault(model, {})[subject] = image
        return maps

    def write(self, folder: Path) -> None:
        """Write the tables and the arrays, and each map as a NIfTI file.

        :meta private:
        """
        super().write(folder)
        (folder / FOLDER).mkdir(exist_ok=True)
        # The numbers keep names apart that differ only in what a file's name cannot hold.
        subjects = self.record["settings"]["mapped_subjects"]
        labels = {owner: f"{owner}-{_file_name(name)}" for owner, name in subjects.items()}
        for owner, label in (labels | {GROUP: GROUP}).items():
            for quantity in ("score", "p"):
                for number, (model, image) in enumerate(self.images(quantity, owner).items(), 1):
                    name = f"{number}-{_file_name(model)}_{label}_{quantity}.nii.gz"
                    image.to_filename(folder / FOLDER / name)


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name)[:50]
