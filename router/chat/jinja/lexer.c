#include "router/chat/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <utf8proc.h>

#include "router/chat/jinja/text.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"

typedef struct {
    run *r;
    const char *start, *at, *end; /* A NUL stands at the end, so looking ahead is safe. */
    const lexeme **tail;
} lexer;

static void move_to(lexer *l, const char *to)
{
    for (; l->at < to; l->at++)
        l->r->line += *l->at == '\n';
}

static bool take(lexer *l, const char *text)
{
    bool found = strncmp(l->at, text, strlen(text)) == 0;
    if (found)
        move_to(l, l->at + strlen(text));
    return found;
}

static const char *past_spaces(const lexer *l, const char *from)
{
    return jinja_strip_space(of_bytes(from, l->end - from), LEFT).text;
}

static lexeme *add(lexer *l, lexeme_kind kind, value source)
{
    lexeme *x = jinja_alloc(l->r, 1, sizeof *x);
    *x = (lexeme){.kind = kind, .line = l->r->line, .source = source, .next = x};
    *l->tail = x;
    l->tail = &x->next;
    return x;
}

/* Adds the text up to a tag, less the spaces that the tag's opening takes, and enters the tag. */
static void lex_text(lexer *l, const char *tag)
{
    value text = of_bytes(l->at, tag - l->at);
    char sign = tag[2];
    if (sign == '-') {
        text = jinja_strip_space(text, RIGHT);
    } else if (sign != '+' && tag[1] != '{') {
        const char *newline = memrchr(text.text, '\n', text.size);
        const char *line = newline ? newline + 1 : l->at;
        if ((line == l->start || line[-1] == '\n') && past_spaces(l, line) == tag)
            text.size = line - l->at;
    }
    if (text.size > 0)
        add(l, L_TEXT, text);
    move_to(l, tag + 2 + (sign == '-' || sign == '+'));
}

/* Takes a tag's closing, if it is next, and the spaces that go with it. */
static bool take_closing(lexer *l, const char *closing)
{
    bool is_block = closing[0] != '}';
    char sign = *l->at;
    bool is_signed = sign == '-' || (sign == '+' && is_block);
    if (strncmp(l->at + is_signed, closing, 2) != 0)
        return false;
    move_to(l, l->at + is_signed + 2);
    if (sign == '-')
        move_to(l, past_spaces(l, l->at));
    else if (is_block && !is_signed)
        take(l, "\n");
    return true;
}

static int32_t lex_code(lexer *l, int base, size_t fewest, size_t most)
{
    char digits[9] = {0};
    size_t count = 0;
    for (; count < most && *l->at && strchr(base == 8 ? "01234567" : HEX_DIGITS, *l->at); count++)
        digits[count] = *l->at++;
    long code = strtol(digits, NULL, base);
    if (count < fewest || code > 0x10FFFF || !utf8proc_codepoint_valid(code))
        jinja_fail(l->r, "the escape with the digits '%s' is not a character", digits);
    return code;
}

static void lex_escape(lexer *l, value *string)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char *letter = memchr(letters, *l->at, sizeof letters - 1);
    size_t digits = take(l, "x") ? 2 : take(l, "u") ? 4 : take(l, "U") ? 8 : 0;
    if (digits) {
        jinja_append_character(l->r, string, lex_code(l, 16, digits, digits));
    } else if (letter) {
        jinja_append_character(l->r, string, meanings[letter - letters]);
        l->at++;
    } else if (*l->at >= '0' && *l->at <= '7') {
        jinja_append_character(l->r, string, lex_code(l, 8, 1, 3));
    } else if (*l->at == 'N') {
        jinja_fail(l->r, "unknown escape '\\N'");
    } else if (!take(l, "\n")) {
        jinja_puts(l->r, string, "\\");
    }
}

static value lex_string(lexer *l)
{
    value string = EMPTY_STRING;
    unsigned line = l->r->line;
    const char quote[] = {*l->at++, '\0'};
    while (!take(l, quote)) {
        if (l->at == l->end) {
            l->r->line = line;
            jinja_fail(l->r, "the string is never closed");
        }
        if (take(l, "\\")) {
            lex_escape(l, &string);
        } else {
            jinja_append(l->r, &string, l->at, 1);
            move_to(l, l->at + 1);
        }
    }
    return string;
}

static value lex_number(lexer *l)
{
    const char *p = l->at + strspn(l->at, DIGITS "_"), *whole_end = p;
    if (l->at[-1] != '.') { /* In rows.0.1 both numbers are indices. */
        if (*p == '.' && isdigit((unsigned char)p[1]))
            p += 1 + strspn(p + 1, DIGITS "_");
        size_t marks = *p != 'e' && *p != 'E' ? 0 : 1 + (p[1] == '-' || p[1] == '+');
        if (marks && isdigit((unsigned char)p[marks]))
            p += marks + strspn(p + marks, DIGITS);
    }
    buffer *digits = &l->r->scratch;
    buffer_truncate(digits, 0);
    for (; l->at < p; l->at++)
        if (*l->at != '_')
            buffer_putc(digits, *l->at);
    if (p != whole_end)
        return of_float(strtod(digits->data, NULL));
    errno = 0;
    int64_t integer = strtoll(digits->data, NULL, 10);
    if (errno == ERANGE)
        jinja_fail(l->r, "%.40s does not fit in 64 bits", digits->data);
    return of_int(integer);
}

static bool is_name_byte(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

static void lex_operator(lexer *l)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (take(l, pairs[i]))
            return;
    if (!*l->at || !strchr("+-*/%~<>=()[]{},.:|", *l->at)) {
        value rest = of_bytes(l->at, l->end - l->at);
        jinja_fail(l->r, "unexpected character '%.*s'", (int)next_character(rest, 0), l->at);
    }
    l->at++;
}

static void lex_tag(lexer *l, const char *opening, const char *closing)
{
    unsigned line = add(l, L_WORD, of_text(opening))->line;
    for (int braces = 0;;) { /* Inside a dict, }} closes dicts. */
        move_to(l, past_spaces(l, l->at));
        if (l->at == l->end) {
            l->r->line = line;
            jinja_fail(l->r, "'%s' is never closed by '%s'", opening, closing);
        }
        lexeme *x = add(l, L_WORD, of_text(closing));
        if (braces <= 0 && take_closing(l, closing))
            return;
        const char *from = l->at;
        if (*from == '"' || *from == '\'' || isdigit((unsigned char)*from)) {
            x->kind = L_LITERAL;
            x->literal = isdigit((unsigned char)*from) ? lex_number(l) : lex_string(l);
        } else if (is_name_byte(*from)) {
            x->is_name = true;
            while (is_name_byte(*l->at))
                l->at++;
        } else {
            lex_operator(l);
            braces += (*from == '{') - (*from == '}');
        }
        x->source = of_bytes(from, l->at - from);
    }
}

static void lex_comment(lexer *l)
{
    const char *closing = memmem(l->at, l->end - l->at, "#}", 2);
    if (!closing)
        jinja_fail(l->r, "'{#' is never closed by '#}'");
    move_to(l, closing - (closing > l->at && (closing[-1] == '-' || closing[-1] == '+')));
    take_closing(l, "#}");
}

/* If a tag's inside is this one word, returns where its closing starts. */
static const char *lone_word(const lexer *l, const char *inside, const char *word)
{
    const char *p = past_spaces(l, inside);
    if (strncmp(p, word, strlen(word)) != 0)
        return NULL;
    p = past_spaces(l, p + strlen(word));
    return strncmp(p + (*p == '-' || *p == '+'), "%}", 2) == 0 ? p : NULL;
}

static void lex_raw(lexer *l)
{
    if (!take(l, "%}")) /* trim_blocks leaves the newline after this one tag. */
        take_closing(l, "%}");
    for (const char *tag = l->at; (tag = memmem(tag, l->end - tag, "{%", 2)); tag += 2) {
        const char *closing = lone_word(l, tag + 2 + (tag[2] == '-' || tag[2] == '+'), "endraw");
        if (closing) {
            lex_text(l, tag);
            move_to(l, closing);
            take_closing(l, "%}");
            return;
        }
    }
    jinja_fail(l->r, "'raw' is never closed by 'endraw'");
}

static const char *find_tag(const lexer *l)
{
    for (const char *p = l->at; (p = memchr(p, '{', l->end - p)); p++)
        if (p[1] == '{' || p[1] == '%' || p[1] == '#')
            return p;
    return NULL;
}

/* Jinja reads every kind of line end as \n, and drops one from the end of the file. */
static lexer open_source(run *r, value source)
{
    char *copy = jinja_alloc(r, source.size + 1, 1), *end = copy;
    for (size_t at = 0, next; at < source.size; at = next) {
        int32_t c = jinja_character(source, at);
        if (c < 0)
            jinja_fail(r, "the text is not UTF-8; save the template in that encoding");
        next = at + 1 + (c == '\r' && at + 1 < source.size && source.text[at + 1] == '\n');
        next += (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
        r->line += c == '\r' || c == '\n';
        end += utf8proc_encode_char(c == '\r' ? '\n' : c, (uint8_t *)end);
    }
    if (end > copy && end[-1] == '\n')
        *--end = '\0';
    r->line = 1;
    return (lexer){.r = r, .start = copy, .at = copy, .end = end};
}

const lexeme *jinja_lex(run *r, const char *source, size_t size)
{
    const lexeme *first;
    lexer l = open_source(r, of_bytes(source, size));
    l.tail = &first;
    for (const char *tag; (tag = find_tag(&l));) {
        lex_text(&l, tag);
        const char *raw = tag[1] == '%' ? lone_word(&l, l.at, "raw") : NULL;
        if (raw) {
            move_to(&l, raw);
            lex_raw(&l);
        } else if (tag[1] == '#') {
            lex_comment(&l);
        } else {
            lex_tag(&l, tag[1] == '%' ? "{%" : "{{", tag[1] == '%' ? "%}" : "}}");
        }
    }
    if (l.at < l.end)
        add(&l, L_TEXT, of_bytes(l.at, l.end - l.at));
    move_to(&l, l.end);
    add(&l, L_END, of_text("the end of the template"));
    return first;
}
