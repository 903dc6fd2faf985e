"""The features that cohort maps are made of, in one vector."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from dreamr_bids.derivatives.group import TABLES
from dreamr_bids.explain.metrics import fisher_connectivity
from dreamr_bids.models.features import edges
from dreamr_bids.models.guidance import LAG, SPECTRUM, VARIABILITY
from dreamr_bids.models.kinds import BANDS, band_centres, measure, window_for
from dreamr_bids.signals.regions import Atlas


class Features:
    """For whole scans: each region's mean connectivity, each edge, and each pair of networks, all
    in Fisher's z, and then the measures of time. For epochs: the mean level of each region and of
    each network.

    `parts` says where each table's features are. One that rests on missing regions alone is NaN.
    """

    def __init__(self, atlas: Atlas, epochs: bool, tr: float) -> None:
        self.atlas, self.epochs, self.tr = atlas, epochs, tr
        count = len(atlas.names)
        self.source, self.target = np.triu_indices(0 if epochs else count, 1)
        names, network = np.unique(atlas.networks or (), return_inverse=True)
        if epochs or not atlas.networks:
            self.block_names, block = [(name, name) for name in names.tolist()], network
        else:
            ends = np.sort([network[self.source], network[self.target]], axis=0)
            codes, block = np.unique(ends[0] * len(names) + ends[1], return_inverse=True)
            self.block_names = [
                (str(names[p // len(names)]), str(names[p % len(names)])) for p in codes
            ]
        members = count if epochs else len(self.source)
        self._blocks = sparse.csr_array(
            (np.ones(len(block)), (block, np.arange(len(block)))), (len(self.block_names), members)
        )
        pairs = len(self.source)
        sizes = {"regions": count, "edges": pairs, "networks": len(self.block_names)}
        sizes |= {"lags": pairs, "spectra": 0 if epochs else BANDS * count, "variability": pairs}
        self.size, self.parts = 0, {}
        for name, size in sizes.items():
            if size:
                self.parts[name] = slice(self.size, self.size + size)
                self.size += size
        self.regions = self.parts["regions"]

    @property
    def main(self) -> slice:
        """Where maps are compared: the part that `map_features` gives."""
        return self.parts["regions" if self.epochs else "edges"]

    @property
    def unit(self) -> str:
        return "SD" if self.epochs else "Fisher z"

    def of(
        self, sample: np.ndarray, missing: np.ndarray, timed: np.ndarray | None = None
    ) -> np.ndarray:
        """The vector of a (time, regions) sample. For epochs it is linear in the sample.

        `timed` is a scan on the model's time scale, if that is not its own.
        """
        in_time = []
        if self.epochs:
            regions = members = np.where(missing, np.nan, sample.mean(0))
            between = np.empty(0)
        else:
            z = fisher_connectivity(sample, missing)
            regions = np.where(missing, np.nan, z.sum(0) / max(1, (~missing).sum() - 1))
            z[missing] = z[:, missing] = np.nan
            between = members = z[self.source, self.target]
            scan = torch.as_tensor(sample if timed is None else timed).float()
            lags, power, swings = (
                measure(kind, scan, window_for(self.tr)) for kind in (LAG, SPECTRUM, VARIABILITY)
            )
            blank = 0 * between
            in_time = [
                edges(lags).numpy() + blank,
                np.where(missing, np.nan, power.numpy()).ravel(),
                edges(swings).numpy() + blank,
            ]
        counts = self._blocks @ np.isfinite(members)
        blocks = self._blocks @ np.nan_to_num(members) / np.where(counts, counts, np.nan)
        return np.concatenate([regions, between, blocks, *in_time], dtype=np.float32)

    def by_region(self, table: str, values: np.ndarray) -> np.ndarray:
        """(regions, features): each region's own among a vector's, for a table in `TABLES`."""
        count, values = len(self.atlas.names), values[self.parts[table]]
        if table == TABLES[SPECTRUM]:
            return values.reshape(BANDS, count).T
        matrix = np.full((count, count), np.nan)
        matrix[self.source, self.target] = matrix[self.target, self.source] = values
        return matrix

    def tables(self, values: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Split a row for each feature into the tables, and name the features."""
        names = np.array(self.atlas.names, object)
        first, second = np.array(self.block_names, object).reshape(-1, 2).T
        keys: dict[str, dict[str, object]] = {
            "regions": {"index": self.atlas.indices, "name": names},
            "networks": {"name": first} if self.epochs else {"source": first, "target": second},
            "spectra": {
                "name": np.tile(names, BANDS),
                "frequency": np.repeat(band_centres(self.tr), len(names)),
            },
        }
        pairs = {"source": names[self.source], "target": names[self.target]}
        return {
            table: pd.DataFrame(keys.get(table, pairs)).join(values[at].reset_index(drop=True))
            for table, at in self.parts.items()
        }
