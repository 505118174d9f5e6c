"""California Housing, with scikit-learn's features and its target in units of $100,000."""

import tarfile

import pandas as pd

from stride_bench.datasets import get_verified_files, save_dataset
from stride_bench.runner.job import Job

NAMES = "Longitude Latitude HouseAge rooms bedrooms Population households MedInc value"
FEATURES = "MedInc HouseAge AveRooms AveBedrms Population AveOccup Latitude Longitude"


def run(job: Job) -> None:
    with tarfile.open(get_verified_files(job)[0]) as archive:
        member = archive.extractfile("CaliforniaHousing/cal_housing.data")
        data = pd.read_csv(member, names=NAMES.split())
    data["AveRooms"] = data["rooms"] / data["households"]
    data["AveBedrms"] = data["bedrooms"] / data["households"]
    data["AveOccup"] = data["Population"] / data["households"]
    save_dataset(job, data[FEATURES.split()], data["value"] / 100_000)
