/* From a flag's name to its row, or to the one that was probably meant. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/options_private.h"

int options_word_index(const char *words, const char *word)
{
    for (int index = 0; words && *words; index++) {
        size_t size = strcspn(words, "|");
        if (strlen(word) == size && !memcmp(words, word, size))
            return index;
        words += size + (words[size] == '|');
    }
    return -1;
}

static bool skip(const char **text, const char *start)
{
    size_t size = strlen(start);
    if (strncmp(*text, start, size) != 0)
        return false;
    *text += size;
    return true;
}

bool options_find(const option_command *command, const char *name, bool has_one_dash,
                  option_match *out)
{
    for (size_t i = 0; i < command->group_count; i++) {
        const option_group *group = &command->groups[i];
        const char *rest = name;
        bool negated = skip(&rest, "no-");
        if (group->prefix && !skip(&rest, group->prefix))
            continue;
        negated = negated || skip(&rest, "no-");
        for (const option *row = group->options; row->name; row++) {
            bool is_named = (!has_one_dash && !strcmp(row->name, rest)) ||
                            options_word_index(row->also, rest) >= 0;
            if (is_named && (!negated || option_is_switch(row))) {
                *out = (option_match){group, row, negated};
                return true;
            }
        }
    }
    return false;
}

unsigned options_distance(const char *typed, const char *known)
{
    size_t rows = strnlen(typed, OPTION_NAME_SIZE), columns = strnlen(known, OPTION_NAME_SIZE);
    uint8_t cost[OPTION_NAME_SIZE + 1][OPTION_NAME_SIZE + 1] = {0};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (tolower((uint8_t)typed[i - 1]) != known[j - 1]));
            if (i > 1 && j > 1 && typed[i - 1] == known[j - 2] && typed[i - 2] == known[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

status options_unknown(const option_command *command, const char *typed, const char *name)
{
    char nearest[OPTION_NAME_SIZE] = "";
    unsigned least = strlen(name) / 4 + 2;
    for (size_t i = 0; i < command->group_count; i++) {
        const option_group *group = &command->groups[i];
        for (const option *row = group->options; row->name; row++) {
            char known[OPTION_NAME_SIZE];
            bool negated = option_is_switch(row) && !strncmp(name, "no", 2);
            snprintf(known, sizeof known, "%s%s%s", negated ? "no-" : "",
                     group->prefix ? group->prefix : "", row->name);
            /* Python's argparse takes the start of a name. We cannot, or any new flag might
             * break a script. */
            bool is_start = strlen(name) >= 5 && !strncmp(known, name, strlen(name));
            unsigned distance = MIN(options_distance(name, known), is_start ? 2 : UINT8_MAX);
            if (distance < least) {
                least = distance;
                memcpy(nearest, known, sizeof known);
            }
        }
    }
    if (*nearest)
        return FAIL(STATUS_INVALID, "unknown flag %s; did you mean --%s?", typed, nearest);
    return FAIL(STATUS_INVALID, "unknown flag %s", typed);
}
