"""One of two processes that fit together. `test_hosts.py` starts both, and checks what they print."""

import json
import os
import sys

import jax
import numpy as np

import sparsejax as sj
from sparsejax.genetics.plink_calls import PlinkCalls
from tests.designs.kinds import impute, random_calls

CALLS = random_calls(40, 12)
Y = impute(CALLS)[:, [2, 9]] @ [2, -1] + np.random.default_rng(0).normal(0, 0.1, 40)
READ = []  # The variants that this process has read.


def main(address, rank, form, prefix):
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    mesh = jax.make_mesh((2,), ("hosts",))
    if form == "dense":
        mine = tuple(np.split(part.astype(np.float32), 2)[rank] for part in (impute(CALLS), Y))
        X, y = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, jax.P("hosts")), mine)
        stored = X
    else:
        read = PlinkCalls.read
        PlinkCalls.read = lambda store, index: READ.append(index) or read(store, index)
        os.environ["SPARSEJAX_TUNING"] = "share_for_x=0.0,streamed_bytes=30" * (form == "streamed")
        X = sj.read_plink(prefix, sharding=jax.NamedSharding(mesh, jax.P(None, "hosts")))
        stored, y = X._calls, Y
    model = sj.GreedySubset("forward").fit(X, y)
    if form == "packed":
        np.testing.assert_allclose(sj.AdaptiveShrinkage().fit(X, y).coef_, model.coef_, atol=0.05)
    if form == "streamed":
        held = len(set().union(*READ)) / len(stored)
    else:
        held = sum(shard.data.size for shard in stored.addressable_shards) / stored.size
    print(json.dumps({"held": held, "coef": model.coef_.tolist(), "fitted": model.predict(X).tolist()}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
