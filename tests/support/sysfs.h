/* sysfs.h: a made-up host with RDMA ports, laid out under a folder as the kernel lays out /sys. */
#ifndef TESTS_SUPPORT_SYSFS_H
#define TESTS_SUPPORT_SYSFS_H

#include "kvtransfer/inventory.h"

/* Writes ROOT/PATH with a line of text, making its folders. */
void sysfs_write(const char *root, const char *path, const char *text);

/* Leaves these under the root:
 *   mlx4_0:1, :2  InfiniBand, down on ib0 and active on ib1
 *   mlx5_2:1      RoCE on eth1, with GIDs 0 to 3, and 5 for the VLAN eth1.7
 *   mlx5_10:1     RoCE on bond0, with GIDs 0 and 1, which are link-local
 *   rdmap0s6:1    EFA */
void sysfs_write_host(const char *root);

/* Reads the ports, and gives the host these interfaces in place of the real ones: lo, eth0
 * (10.0.0.1), eth1 (10.1.0.1), eth1.7 (10.7.0.1), eth2 (part of bond0), bond0 (10.2.0.1),
 * ib0 (down) and ib1 (fd00::1). */
void sysfs_read_host(const char *root, kvx_inventory *out);

#endif
