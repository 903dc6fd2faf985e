"""The features that cohort maps are made of: regions, edges and network blocks, in one vector."""

import numpy as np
import pandas as pd
from scipy import sparse

from dreamr_bids.explain.metrics import fisher_connectivity
from dreamr_bids.signals.regions import Atlas


class Features:
    """For whole scans: each region's mean connectivity, each edge, and each pair of networks, all
    in Fisher's z. For epochs: the mean level of each region and of each network.

    A feature that rests on missing regions alone is NaN.
    """

    def __init__(self, atlas: Atlas, epochs: bool) -> None:
        self.atlas, self.epochs = atlas, epochs
        count = len(atlas.names)
        self.source, self.target = np.triu_indices(0 if epochs else count, 1)
        names, network = np.unique(atlas.networks or (), return_inverse=True)
        if epochs or not atlas.networks:
            self.block_names, block = [(name, name) for name in names.tolist()], network
        else:
            ends = np.sort([network[self.source], network[self.target]], axis=0)
            pairs, block = np.unique(ends[0] * len(names) + ends[1], return_inverse=True)
            self.block_names = [
                (str(names[p // len(names)]), str(names[p % len(names)])) for p in pairs
            ]
        members = count if epochs else len(self.source)
        self._blocks = sparse.csr_array(
            (np.ones(len(block)), (block, np.arange(len(block)))), (len(self.block_names), members)
        )
        self.regions = slice(0, count)
        self.edges = slice(count, count + len(self.source))
        self.blocks = slice(self.edges.stop, self.edges.stop + len(self.block_names))

    @property
    def main(self) -> slice:
        """Where maps are compared: the part that `map_features` gives."""
        return self.regions if self.epochs else self.edges

    @property
    def unit(self) -> str:
        return "SD" if self.epochs else "Fisher z"

    def of(self, sample: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """The vector of a (time, regions) sample. For epochs it is linear in the sample."""
        if self.epochs:
            regions = members = np.where(missing, np.nan, sample.mean(0))
            edges = np.empty(0)
        else:
            z = fisher_connectivity(sample, missing)
            regions = np.where(missing, np.nan, z.sum(0) / max(1, (~missing).sum() - 1))
            z[missing] = z[:, missing] = np.nan
            edges = members = z[self.source, self.target]
        counts = self._blocks @ np.isfinite(members)
        blocks = self._blocks @ np.nan_to_num(members) / np.where(counts, counts, np.nan)
        return np.concatenate([regions, edges, blocks], dtype=np.float32)

    def tables(self, values: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Split a row for each feature by kind, and name the features."""
        names = np.array(self.atlas.names, object)
        first, second = np.array(self.block_names, object).reshape(-1, 2).T
        networks = {"name": first} if self.epochs else {"source": first, "target": second}
        keys = {
            "regions": (self.regions, {"index": self.atlas.indices, "name": names}),
            "edges": (self.edges, {"source": names[self.source], "target": names[self.target]}),
            "networks": (self.blocks, networks),
        }
        return {
            kind: pd.DataFrame(key).join(values[at].reset_index(drop=True))
            for kind, (at, key) in keys.items()
            if at.stop > at.start
        }
