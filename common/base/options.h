/* options.h: command lines and --help from tables, one row for each flag.
 * `--a-b V`, `--a_b V` and `--a-b=V` are the same, and a switch also has a `--no-` form. */
#ifndef BASE_OPTIONS_H
#define BASE_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"

typedef enum {
    OPTION_SWITCH,  /* bool; its initial value is "true" or NULL. */
    OPTION_COUNT,   /* uint32_t within [min, max]; 32k is 32000 and 32K is 32768. */
    OPTION_LIMIT,   /* The same, or OPTION_AUTO for "auto" and vLLM's "-1". */
    OPTION_SECONDS, /* uint64_t nanoseconds, from a positive decimal number of seconds. */
    OPTION_WAIT,    /* The same, or 0. */
    OPTION_SHARE,   /* double, above 0 and up to 1. */
    OPTION_TEXT,    /* const char *, pointing into argv or the command's memory. */
    OPTION_LIST,    /* option_list: the words up to the next flag; repeating the flag adds more. */
    OPTION_CHOICE,  /* int or enum: the index of the word in `value`, which reads "a|b|c". */
    OPTION_BYTES,   /* uint64_t above 0; 4g is 4 * 10^9 and 4G is 4 * 2^30. */
    OPTION_OBJECT,  /* cJSON *, the caller's to delete. `--flag.a.b V` sets one member of it. */
    OPTION_ARRAY,   /* option_list, from a JSON array of strings. The command needs `memory`. */
    /* These two have no field: they are another program's flags. `initial` has the values that
     * pass, as in "a|b", and `help` is the advice. Without `value`, the row is a switch. */
    OPTION_IGNORED, /* Passes with a note in the log. Without `initial`, any value does. */
    OPTION_REFUSED, /* Without `initial` no value passes, and of a switch only the --no- form. */
} option_type;

enum { OPTION_LIST_MAX = 64 };

#define OPTION_AUTO UINT32_MAX

typedef struct {
    const char *items[OPTION_LIST_MAX];
    uint32_t count;
} option_list;

typedef struct {
    const char *name;    /* Without dashes. A NULL name ends the table. */
    const char *value;   /* What --help shows after the name. */
    const char *initial; /* Parsed like a typed value; NULL leaves the field as it is. */
    const char *help;
    option_type type;
    bool is_secret; /* Its value is never shown, nor handed on. */
    size_t offset;
    uint32_t min, max;
    const char *unless; /* Or NULL. A key for which an ignored JSON flag is refused. */
    const char *also;   /* Or NULL. Other names, as in "tp|tensor-parallel"; one dash will do. */
    const char
        *alike; /* Or NULL. Of a choice, words that stand for ours, with a note: "a=x|b=x". */
} option;

typedef struct {
    const char *title; /* NULL leaves the group out of --help. */
    const option *options;
    void *target; /* The struct that the offsets point into. */
    /* Or NULL. With "prefill-" the flags are typed --prefill-FLAG; --help shows only the title. */
    const char *prefix;
    /* Or NULL. Receives each flag that was given, as one word without the prefix and with a NUL
     * after it, for handing to another program that has the same table. */
    buffer *given;
} option_group;

typedef struct {
    const char *usage; /* "decoded MODEL --router HOST:PORT [FLAG...]" */
    const char *about;
    /* Takes MODEL, positional or after --model; or NULL. Required unless the usage has [MODEL]. */
    const char **model;
    const char **operand; /* Or NULL. Takes one optional word, after any MODEL. */
    const option_group *groups;
    size_t group_count;
    /* Or NULL. Lets --config FILE give flags as YAML, and holds the texts that are not in argv. */
    arena *memory;
} option_command;

/* Fills the targets from argv[1...]. Returns true to carry on. Otherwise it has printed --help,
 * --version or what is wrong, and the program should end with *exit_status. */
bool options_parse(const option_command *command, int argc, char **argv, int *exit_status);

/* For a fault that the caller finds in parsed flags: prints status_message() as options_parse
 * would have, and returns EXIT_USAGE. */
int options_refuse(const option_command *command);

/* Follows options_parse with a check of the caller's, and answers as that does. */
bool options_accept(const option_command *command, status checked, int *exit_status);

/* Reads one OPTION_COUNT within the row's bounds, for a flag that takes several. */
status options_parse_count(const option *row, const char *text, uint32_t *out);

/* On standard output. The style is what followed "--help=": "all" adds the other program's flags,
 * "man" is a man page, and "markdown" is for tests/flag_reference.py. */
void options_print_help(const option_command *command, const char *style);
void options_print_version(void);

/* The size of a command's name: the words of its usage, up to the first placeholder or flag. */
int options_name_size(const char *usage);

/* How many letters must be added, dropped, changed or swapped to turn one word into the other. */
unsigned options_distance(const char *typed, const char *known);

#endif
