/* Lists in brackets, of which some members may be left out. */
#include "base/mem.h"
#include "grammar/schema_parts.h"

grammar_node schema_enclose(schema_compiler *c, const char *brackets, grammar_node inside,
                            bool may_be_empty)
{
    grammar_node filled = grammar_then(c->b, inside, c->gap);
    return schema_join(c, grammar_then(c->b, grammar_literal(c->b, brackets, 1), c->gap),
                       may_be_empty ? schema_maybe(c, filled) : filled,
                       grammar_literal(c->b, brackets + 1, 1));
}

static grammar_node others(schema_compiler *c, grammar_node other, schema_count count,
                           uint32_t written)
{
    schema_count left = schema_count_after(count, written);
    grammar_node next = grammar_then(c->b, c->comma, other);
    if (left.min > 1 || (!written && !left.max))
        return GRAMMAR_NOTHING;
    if (written)
        return grammar_repeat(c->b, next, left.min, left.max);
    return grammar_then(c->b, other,
                        grammar_repeat(c->b, next, 0, schema_count_after(left, 1).max));
}

/* Going backward, rest[n] is what may follow once n members are written. rest[0] is never the empty
 * text. With no maximum, all n from the minimum up are alike, so most lists need only two. */
grammar_node schema_members(schema_compiler *c, const char *brackets, const schema_member *members,
                            uint32_t member_count, grammar_node other, schema_count count)
{
    if (count.min > count.max)
        return GRAMMAR_NOTHING;
    if (other == GRAMMAR_NOTHING && count.max >= member_count)
        count.max = GRAMMAR_UNBOUNDED;
    bool is_capped = count.max != GRAMMAR_UNBOUNDED, may_be_empty = count.min == 0;
    uint32_t top = MIN(member_count, is_capped ? count.max : MAX(count.min, 1));
    if (!schema_spend(c, 4 * (top + 1ull) * (member_count + 1ull)))
        return GRAMMAR_NOTHING;

    grammar_node *rest = mem_alloc(top + 1, sizeof *rest);
    for (uint32_t n = 0; n <= top; n++)
        rest[n] = others(c, other, count, n);
    for (uint32_t i = member_count; i-- > 0;) {
        grammar_node next = grammar_then(c->b, c->comma, members[i].text);
        may_be_empty &= !members[i].is_required;
        for (uint32_t n = 0; n <= MIN(top, i); n++) {
            grammar_node after = n < top ? rest[n + 1] : is_capped ? GRAMMAR_NOTHING : rest[n];
            grammar_node with = grammar_then(c->b, n ? next : members[i].text, after);
            rest[n] = members[i].is_required ? with : grammar_either(c->b, with, rest[n]);
        }
    }
    grammar_node inside = rest[0];
    free(rest);
    return schema_enclose(c, brackets, inside, may_be_empty);
}
