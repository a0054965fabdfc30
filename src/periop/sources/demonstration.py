"""The files of a demonstration site, simulated on first use."""

from pathlib import Path

from periop.schema.mapping import SiteMapping


def prepare_demonstration(mapping: SiteMapping, data_root: Path) -> Path:
    """Simulate the site of `mapping` under `data_root`, unless its files exist and are intact.

    Returns:
        `data_root`, or a numbered sibling directory if the files in `data_root` were modified.
    """
    from periop.simulation.hospitals import is_intact_simulation, write_hospital

    for suffix in ("", *(f"-{number}" for number in range(2, 10))):
        root = data_root.with_name(data_root.name + suffix)
        if not (root / mapping.folder).exists():
            break
        if is_intact_simulation(root / mapping.folder):
            return root
    demonstration = mapping.demonstration
    assert demonstration is not None
    write_hospital(
        demonstration.hospital, root / mapping.folder, demonstration.cases, demonstration.seed
    )
    return root
