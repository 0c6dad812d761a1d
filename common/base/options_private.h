/* options_private.h: what the files of options.h share. */
#ifndef BASE_OPTIONS_PRIVATE_H
#define BASE_OPTIONS_PRIVATE_H

#include "base/json.h"
#include "base/options.h"

enum { OPTION_NAME_SIZE = 64, OPTION_SHORT_NAME = 3 /* Shown with one dash, up to this long. */ };

/* No flag has these before its "=", so no key in a file does: workers get it as a flag. */
#define OPTION_SEPARATORS " \t:"

typedef struct {
    const option_group *group;
    const option *row;
    bool negated;
} option_match;

/* A flag as it was written: "--a_b.c" is the name "a-b" and the path "c". */
typedef struct {
    char shown[2 * OPTION_NAME_SIZE], name[OPTION_NAME_SIZE];
    const char *path; /* Or NULL. It runs to the end of the word, or to its "=". */
    size_t dash_count;
    option_match match;
} option_flag;

static inline void *option_field(const option_match *m)
{
    return (char *)m->group->target + m->row->offset;
}

static inline bool option_is_foreign(const option *row)
{
    return row->type == OPTION_IGNORED || row->type == OPTION_REFUSED;
}

static inline bool option_is_switch(const option *row)
{
    return row->type == OPTION_SWITCH || (option_is_foreign(row) && !row->value);
}

/* options_config.c. The flags that were typed hide their entries in the file. */

status options_read_config(const option_command *command, const char *path,
                           const option_match *typed, size_t typed_count);

/* options_flag.c */

option_flag options_read_flag(const char *word, size_t size);
status options_look_up(const option_command *command, option_flag *f); /* Sets its match. */

/* Stores a value, and hands it on. That of a switch is "true" or "false". */
status options_take(const option_command *command, const option_flag *f, const char *value);

/* options_help.c */

#define OPTIONS_MODEL_HELP "MODEL is a folder or a Hugging Face name."
#define OPTIONS_CONFIG_HELP "Read flags from YAML, as `name: value`. The command line wins."
#define OPTIONS_HELP_HELP "Print this text."
#define OPTIONS_VERSION_HELP "Print the version."

typedef struct {
    void (*title)(const char *title); /* NULL comes before the flags that every command has. */
    void (*entry)(const char *flag, const char *meaning, const char *initial /* Or NULL. */);
} option_lister;

/* Hands over the flags that --help shows, in order. */
void options_list(const option_command *command, bool with_foreign, const option_lister *lister);

/* options_manual.c */

void options_print_manual(const option_command *command);

/* options_name.c */

/* The place of a word among "a|b|c", or -1. */
int options_word_index(const char *words, const char *word);

/* Looks up a name that has neither underscores nor leading dashes. */
bool options_find(const option_command *command, const char *name, bool has_one_dash,
                  option_match *out);

/* Fails, with the nearest flag if one is near. */
status options_unknown(const option_command *command, const char *typed, const char *name);

/* options_value.c. A failure says only what to give instead. */

status options_store(const option *row, const char *text, arena *memory, void *field);

/* Sets the member at a path such as "a.b", to JSON or else to a string. */
status options_store_member(const char *path, const char *text, cJSON **object);

#endif
