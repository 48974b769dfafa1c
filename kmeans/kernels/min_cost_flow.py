"""The compiled form of `kmeans.kernels.flow_network`."""

from numba.extending import register_jitable

from kmeans.kernels import flow_network
from kmeans.kernels.jit import kernel

for _subroutine in (
    flow_network.find_nearest_sink,
    flow_network.augment_path,
    flow_network.move_load,
    flow_network.find_member,
    flow_network.add_member,
    flow_network.refresh_edge,
):
    # Subroutines do not allocate, and reference counting would dominate their time.
    register_jitable(_nrt=False)(_subroutine)

solve_min_cost_flow = kernel(flow_network.solve_min_cost_flow)
