#include "router/cores.h"

#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <string.h>

static status load_topology(hwloc_topology_t topology, hwloc_const_cpuset_t allowed)
{
    /* The x86 back end would move this thread to each CPU in turn, to learn what /sys has told. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(topology) != 0 || hwloc_topology_restrict(topology, allowed, 0) != 0)
        return FAIL(STATUS_SYSTEM, "cannot learn this host's cores: %s", strerror(errno));
    return STATUS_OK;
}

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
    if (hwloc_topology_init(&topology) != 0)
        return FAIL(STATUS_SYSTEM, "cannot start hwloc: %s", strerror(errno));
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    hwloc_cpuset_from_glibc_sched_affinity(topology, cpus, allowed, sizeof *allowed);
    status result = load_topology(topology, cpus);
    if (result == STATUS_OK)
        deal(topology, share_count, shares);
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(topology);
    return result;
}
