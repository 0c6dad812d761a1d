#include "router/cores.h"

#include <errno.h>
#include <hwloc/glibc-sched.h>
#include <string.h>

#include "base/topology.h"

static void deal(hwloc_topology_t topology, uint32_t share_count, cores_share *shares)
{
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    uint32_t core_count = hwloc_get_nbobjs_by_depth(topology, depth);
    for (uint32_t i = 0, core = 0; i < share_count; i++) {
        for (; core < (i + 1) * core_count / share_count; core++) {
            hwloc_const_cpuset_t cpus = hwloc_get_obj_by_depth(topology, depth, core)->cpuset;
            for (int cpu = -1; (cpu = hwloc_bitmap_next(cpus, cpu)) >= 0;)
                buffer_printf(&shares[i].cpus, "%s%d", shares[i].cpus.size ? "," : "", cpu);
            shares[i].core_count++;
        }
    }
}

status cores_deal(const cpu_set_t *allowed, uint32_t share_count, cores_share *shares)
{
    hwloc_topology_t topology;
    TRY(topology_load(&topology));
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    hwloc_cpuset_from_glibc_sched_affinity(topology, cpus, allowed, sizeof *allowed);
    status result = STATUS_OK;
    if (hwloc_topology_restrict(topology, cpus, 0) == 0)
        deal(topology, share_count, shares);
    else
        result = FAIL(STATUS_SYSTEM, "cannot find the allowed CPUs: %s", strerror(errno));
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(topology);
    return result;
}
