"""MoKGR's own kernels, for each of the frame's back ends: profiles, updates and readout."""

from kgrctl.kernels import Kernels

from .spec import NodeKernels, Summary, Update

__all__ = ["NodeKernels", "Summary", "Update", "beside"]


def beside(kernels: Kernels) -> NodeKernels:
    """Those that go with the frame's."""
    if kernels.name == "numba":
        from .cpu import NumbaNodeKernels

        return NumbaNodeKernels()
    if kernels.name == "triton":
        from .gpu import TritonNodeKernels

        return TritonNodeKernels()
    return NodeKernels()
