#include "router/programs.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"

status programs_find(const char *name, char **path)
{
    char self[PATH_MAX];
    if (!realpath("/proc/self/exe", self))
        return FAIL(STATUS_SYSTEM, "cannot read /proc/self/exe: %s", strerror(errno));
    char *found = mem_printf("%s/%s", dirname(self), name);
    if (access(found, X_OK) != 0) {
        status_set_message("cannot run %s: %s; keep baton's programs in one folder, as "
                           "`make install` does",
                           found, strerror(errno));
        free(found);
        return STATUS_NOT_FOUND;
    }
    *path = found;
    return STATUS_OK;
}
