/* download.h: brings one file into its snapshot. */
#ifndef HUB_DOWNLOAD_H
#define HUB_DOWNLOAD_H

#include "hub/client.h"

/* Takes up where an earlier run stopped, or waits for the process that is at it now. The file
 * appears only once all its bytes match its etag and are on the disk. */
status hub_download(const hub_cache *cache, hub_client *client, const hub_file *file);

#endif
