#include "grammar/program.h"

#include <string.h>

#include "grammar/edges.h"
#include "grammar/grammar.h"
#include "grammar/prune.h"

static const uint8_t HEADER[] = {'B', 'G', 1};

static uint32_t number_count(term_kind kind)
{
    return kind == TERM_RULE ? 1 : kind == TERM_REPEAT ? 3 : 2;
}

static void write_number(buffer *program, uint32_t number)
{
    for (; number >= 0x80; number >>= 7)
        buffer_putc(program, (char)(number | 0x80));
    buffer_putc(program, (char)number);
}

void program_write(const term_store *s, grammar_node root, buffer *program)
{
    uint32_t *numbers = terms_renumber(s, root);
    buffer_append(program, HEADER, sizeof HEADER);
    write_number(program, numbers[root]);
    for (grammar_node n = GRAMMAR_EMPTY + 1; n < s->count; n++) {
        if (!numbers[n])
            continue;
        const term *t = &s->terms[n];
        const uint32_t fields[] = {t->x, t->y, t->z};
        write_number(program, t->kind);
        for (uint32_t i = 0; i < number_count(t->kind); i++)
            write_number(program, i < term_operand_count(t->kind) ? numbers[fields[i]] : fields[i]);
    }
    free(numbers);
}

/* A term as the program has it. */
typedef struct {
    term_kind kind;
    uint32_t fields[3];
    bool has_rule;
    grammar_node loaded;
} entry;

typedef struct {
    const uint8_t *at, *end;
    entry *entries;
    uint32_t count, root;
} reader;

static bool read_number(reader *r, uint32_t *number)
{
    uint64_t value = 0;
    for (uint32_t shift = 0; shift < 32 && r->at < r->end; shift += 7) {
        value |= (uint64_t)(*r->at & 0x7f) << shift;
        if (*r->at++ < 0x80) {
            *number = (uint32_t)value;
            return value <= UINT32_MAX;
        }
    }
    return false;
}

static bool read_entry(reader *r)
{
    uint32_t kind;
    if (!read_number(r, &kind) || kind < TERM_RANGE || kind > TERM_RULE)
        return false;
    entry e = {.kind = kind, .has_rule = kind == TERM_RULE};
    for (uint32_t i = 0; i < number_count(kind); i++)
        if (!read_number(r, &e.fields[i]))
            return false;
    for (uint32_t i = 0; kind != TERM_RULE && i < term_operand_count(kind); i++) {
        if (e.fields[i] >= r->count)
            return false;
        e.has_rule |= r->entries[e.fields[i]].has_rule;
    }
    r->entries[r->count++] = e;
    return kind != TERM_RANGE || e.fields[1] <= UINT8_MAX;
}

static status read_entries(reader *r)
{
    r->entries[r->count++] = (entry){.kind = TERM_NOTHING};
    r->entries[r->count++] = (entry){.kind = TERM_EMPTY};
    bool sound = read_number(r, &r->root);
    while (sound && r->at < r->end && r->count < PROGRAM_MAX_TERMS)
        sound = read_entry(r);
    if (sound && r->at < r->end)
        return FAIL(STATUS_INVALID,
                    "the output's format is too large: it has over %d parts, about one for each "
                    "byte of its names and values",
                    PROGRAM_MAX_TERMS);
    for (const entry *e = r->entries; sound && e < r->entries + r->count; e++) {
        if (e->has_rule && (e->kind == TERM_BOTH || e->kind == TERM_EXCEPT))
            return FAIL(STATUS_INVALID, "the output's format intersects a recursive part");
        sound = e->kind != TERM_RULE || e->fields[0] < r->count;
    }
    return sound && r->root < r->count ? STATUS_OK
                                       : FAIL(STATUS_INVALID, "the grammar's program is damaged");
}

static void load_entry(term_store *s, const reader *r, entry *e)
{
    uint32_t fields[3];
    for (uint32_t i = 0; i < 3; i++)
        fields[i] =
            i < term_operand_count(e->kind) ? r->entries[e->fields[i]].loaded : e->fields[i];
    e->loaded = prune_dead(s, terms_make(s, e->kind, fields[0], fields[1], fields[2]));
}

/* Which entries have a text, or have the empty one? Those without rules are loaded, and know. The
 * answer spreads from them, since rules may depend on one another in any order. An entry has it
 * once it waits for no more operands. The caller frees those counts. */
static uint8_t *count_waits(const term_store *s, const reader *r, bool empty_text)
{
    uint8_t *waits = mem_alloc(r->count, sizeof *waits);
    /* A list for each entry of its uses. Use 2n + i is operand i of entry n. */
    uint32_t *first_use = mem_alloc(r->count, sizeof *first_use);
    uint32_t *next_use = mem_alloc(r->count, 2 * sizeof *next_use);
    term_list ready = {0};
    for (uint32_t n = 0; n < r->count; n++) {
        const entry *e = &r->entries[n];
        if (!e->has_rule)
            waits[n] = empty_text ? !s->terms[e->loaded].nullable : !e->loaded;
        else
            waits[n] = e->kind == TERM_THEN ? 2 : e->kind != TERM_REPEAT || e->fields[1] > 0;
        if (!waits[n])
            term_list_push(&ready, n);
        if (!e->has_rule || (e->kind == TERM_REPEAT && e->fields[1] > e->fields[2]))
            continue;
        for (uint32_t i = 0; i < term_operand_count(e->kind); i++) {
            next_use[2 * n + i] = first_use[e->fields[i]];
            first_use[e->fields[i]] = 2 * n + i;
        }
    }
    while (ready.count)
        for (uint32_t use = first_use[ready.items[--ready.count]]; use; use = next_use[use])
            if (waits[use / 2] && --waits[use / 2] == 0)
                term_list_push(&ready, use / 2);
    free(ready.items);
    free(first_use);
    free(next_use);
    return waits;
}

static void load_rules(term_store *s, const reader *r)
{
    uint8_t *lacks_text = count_waits(s, r, false), *lacks_empty = count_waits(s, r, true);
    for (uint32_t n = 0; n < r->count; n++) {
        entry *e = &r->entries[n];
        if (e->kind == TERM_RULE)
            e->loaded = lacks_text[n] ? GRAMMAR_NOTHING : terms_add_rule(s, !lacks_empty[n]);
        else if (e->has_rule)
            load_entry(s, r, e);
    }
    free(lacks_text);
    free(lacks_empty);

    const entry *end = r->entries + r->count;
    for (const entry *e = r->entries; e < end; e++)
        if (e->kind == TERM_RULE && e->loaded)
            s->terms[e->loaded].x = r->entries[e->fields[0]].loaded;
    /* A rule that starts with itself shows now, and not in the middle of a reply. */
    for (const entry *e = r->entries; e < end; e++)
        if (e->kind == TERM_RULE)
            edges_row(s, e->loaded);
}

static status load(term_store *s, reader *r)
{
    TRY(read_entries(r));
    for (entry *e = r->entries; e < r->entries + r->count; e++)
        if (!e->has_rule)
            load_entry(s, r, e);
    load_rules(s, r);
    edges_row(s, r->entries[r->root].loaded);
    TRY(terms_status(s));
    if (!r->entries[r->root].loaded)
        return FAIL(STATUS_INVALID, "no text fits the output's format: look for bounds that "
                                    "contradict each other, or a recursion that cannot end");
    return STATUS_OK;
}

status program_load(term_store *s, const void *program, size_t size, grammar_node *root)
{
    if (size > GRAMMAR_MAX_PROGRAM_BYTES)
        return FAIL(STATUS_INVALID, "the output's format is too large: over %d bytes when compiled",
                    GRAMMAR_MAX_PROGRAM_BYTES);
    if (size < sizeof HEADER || memcmp(program, HEADER, sizeof HEADER) != 0)
        return FAIL(STATUS_INVALID, "the grammar's program is not of version %d", HEADER[2]);
    reader r = {
        .at = (const uint8_t *)program + sizeof HEADER,
        .end = (const uint8_t *)program + size,
        .entries = mem_resize(NULL, MIN(2 + size / 2, PROGRAM_MAX_TERMS), sizeof(entry)),
    };
    status result = load(s, &r);
    if (result == STATUS_OK)
        *root = r.entries[r.root].loaded;
    free(r.entries);
    return result;
}
