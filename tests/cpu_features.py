"""Which of onnxruntime's kernels this machine selects. Their last bits differ."""

from pathlib import Path


def read_cpu_flags():
    path = Path("/proc/cpuinfo")
    return set(path.read_text().split()) if path.exists() else set()


def has_fma_kernels():
    return {"avx2", "fma"} <= read_cpu_flags()


def has_avx2_softmax_kernel():
    return has_fma_kernels() and "avx512f" not in read_cpu_flags()
