"""An H100 to compile for, on a machine that has CUDA's libraries and no GPU."""

from typing import Any

from jax.experimental import topologies

# The SXM model's published figures, under the names that XLA's GpuTargetConfigProto gives them.
SPECIFICATION = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}


def h100() -> Any:
    fields = " ".join(f"{name}: {value}" for name, value in SPECIFICATION.items())
    config = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"dnn_version_info {{ major: 9 minor: 10 }} "
        f"gpu_device_info {{ cuda_compute_capability {{ major: 9 }} {fields} }}"
    )
    return topologies.get_topology_desc("", "cuda", target_config=config, topology="1x1x1").devices[0]
