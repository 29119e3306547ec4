"""VIPRS at its defaults, on a panel and files from plink2. `benchmarks.genome` runs this.

Beside each file it writes the effects, and prints the seconds from reading the file to having them.
If `PANEL.npy` holds the panel's adjusted and standardised variants, their correlations replace the raw ones.
"""

import sys
import time
from pathlib import Path

import magenpy
import numpy as np
import viprs
import zarr

panel, *files = sys.argv[1:]
store, scratch = f"{panel}.ld", f"{panel}.temp"
if not Path(store).exists():
    magenpy.GWADataLoader(panel, temp_dir=scratch).compute_ld("windowed", store, kb_window_size=1000)
    if Path(f"{panel}.npy").exists():
        variants = np.load(f"{panel}.npy")
        for folder in sorted(Path(store).glob("chr_*"), key=lambda folder: int(folder.name[4:])):
            matrix = zarr.open(str(folder), mode="r+")["matrix"]
            counts, data = np.diff(matrix["indptr"][:]), matrix["data"]
            rows = [variants[j + 1 : j + 1 + count] @ variants[j] for j, count in enumerate(counts)]
            data[:] = np.round(np.concatenate(rows) * np.iinfo(data.dtype).max)
            variants = variants[len(counts) :]
for file in files:
    start = time.perf_counter()
    data = magenpy.GWADataLoader(
        ld_store_files=f"{store}/chr_*", sumstats_files=file, sumstats_format="plink2", temp_dir=scratch
    )
    table = viprs.VIPRS(data, threads=2).fit(disable_pbar=True).to_table()
    print(time.perf_counter() - start)
    table.to_csv(Path(file).with_suffix(".viprs"), index=False)
