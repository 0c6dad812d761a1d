#include "wire/identity.h"

#include <stdbool.h>
#include <string.h>

typedef struct {
    const char *start;
    int size;
} span;

static const span ABSENT = {"absent", sizeof "absent" - 1};

static bool same(span a, span b)
{
    return a.size == b.size && memcmp(a.start, b.start, a.size) == 0;
}

/* Reads the line at *cursor and moves past it. False at the end. */
static bool next_field(const char **cursor, span *name, span *value)
{
    const char *line = *cursor, *end = strchrnul(line, '\n');
    *name = (span){line, (int)strcspn(line, "=\n")};
    const char *rest = line + name->size + (line[name->size] == '=');
    *value = (span){rest, (int)(end - rest)};
    *cursor = end + (*end == '\n');
    return *line;
}

static span find_value(const char *identity, span wanted)
{
    for (span name, value; next_field(&identity, &name, &value);)
        if (same(name, wanted))
            return value;
    return ABSENT;
}

/* Compares the fields that `names` has. */
static status compare_fields(const char *names, const char *here, const char *there)
{
    for (span name, value; next_field(&names, &name, &value);) {
        span ours = find_value(here, name), theirs = find_value(there, name);
        if (!same(ours, theirs))
            return FAIL(STATUS_INVALID, "%.*s: %.*s here, %.*s there", name.size, name.start,
                        ours.size, ours.start, theirs.size, theirs.start);
    }
    return STATUS_OK;
}

status wire_identity_compare(const char *here, const char *there)
{
    TRY(compare_fields(here, here, there));
    return compare_fields(there, here, there);
}
