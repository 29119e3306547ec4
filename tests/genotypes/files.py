"""PLINK files written from the format's description, with no help from the package."""

import numpy as np

CODES = {2: 0b00, -1: 0b01, 1: 0b10, 0: 0b11}  # By the count of the first allele.


def write_plink(prefix, calls, bim=None, fam=None):
    calls = np.asarray(calls)
    body = bytes(
        sum(CODES[call] << 2 * k for k, call in enumerate(column[start : start + 4]))
        for column in calls.T.tolist()
        for start in range(0, len(calls), 4)
    )
    bim = bim or "".join(f"1\trs{j}\t0\t{100 + j}\tA\tG\n" for j in range(calls.shape[1]))
    fam = fam or "".join(f"f{i} s{i} 0 0 1 -9\n" for i in range(len(calls)))
    for suffix, content in {"bed": b"\x6c\x1b\x01" + body, "bim": bim.encode(), "fam": fam.encode()}.items():
        prefix.with_name(f"{prefix.name}.{suffix}").write_bytes(content)
    return prefix
