"""The versioned dataset of a run's bundles."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from periop.bundle.bundle import Bundle
from periop.pipelines.datasets import LocalDataset


class BundleDataset(LocalDataset):
    """Bundles by `<site>/<model>`. Like `PartitionedDataset`, it loads each one on request."""

    def load(self) -> dict[str, Callable[[], Bundle]]:
        """Return a function that loads each bundle."""
        directory = Path(self._get_load_path())
        paths = sorted(path.parent for path in directory.glob("*/*/manifest.json"))
        return {
            path.relative_to(directory).as_posix(): partial(Bundle.load, path) for path in paths
        }

    def save(self, data: dict[str, Bundle]) -> None:
        """Write each bundle in `data` into the subdirectory that its key names."""
        directory = Path(self._get_save_path())
        directory.mkdir(parents=True)
        for name, bundle in data.items():
            bundle.save(directory / name)
