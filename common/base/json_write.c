#include "base/json.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

static void write_escape(buffer *out, char byte)
{
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *known = byte ? strchr(meanings, byte) : NULL;
    if (known)
        buffer_append(out, (char[]){'\\', letters[known - meanings]}, 2);
    else
        buffer_printf(out, "\\u%04x", byte);
}

void json_write_string(buffer *out, const char *bytes, size_t size)
{
    buffer_putc(out, '"');
    size_t written = 0;
    for (size_t i = 0, length; i < size; i += length) {
        bool valid = utf8_measure(bytes + i, size - i, &length);
        if (valid && (unsigned char)bytes[i] >= ' ' && bytes[i] != '"' && bytes[i] != '\\')
            continue;
        buffer_append(out, bytes + written, i - written);
        written = i + length;
        if (valid)
            write_escape(out, bytes[i]);
        else
            buffer_puts(out, UTF8_REPLACEMENT);
    }
    if (written < size)
        buffer_append(out, bytes + written, size - written);
    buffer_putc(out, '"');
}

void json_write_text(buffer *out, const char *text)
{
    json_write_string(out, text, strlen(text));
}

static void write_tree_string(buffer *out, const char *tree_string)
{
    buffer bytes = {0};
    json_append_bytes(&bytes, tree_string);
    json_write_string(out, bytes.data, bytes.size);
    buffer_free(&bytes);
}

static void write_members(buffer *out, const cJSON *value, const char *brackets)
{
    buffer_putc(out, brackets[0]);
    for (const cJSON *member = value->child; member; member = member->next) {
        if (member->string) {
            write_tree_string(out, member->string);
            buffer_putc(out, ':');
        }
        json_write_value(out, member);
        if (member->next)
            buffer_putc(out, ',');
    }
    buffer_putc(out, brackets[1]);
}

void json_write_value(buffer *out, const cJSON *value)
{
    if (cJSON_IsString(value))
        write_tree_string(out, value->valuestring);
    else if (cJSON_IsNumber(value))
        buffer_puts(out, value->valuestring);
    else if (cJSON_IsArray(value) || cJSON_IsObject(value))
        write_members(out, value, cJSON_IsArray(value) ? "[]" : "{}");
    else
        buffer_puts(out, cJSON_IsNull(value) ? "null" : cJSON_IsTrue(value) ? "true" : "false");
}

enum { SCIENTIFIC_SIZE = 32 };

static bool reads_back(const char *text, double value, bool single)
{
    return (single ? strtof(text, NULL) : strtod(text, NULL)) == value;
}

/* Writes D.DDDe+XX with the fewest digits that read back, but for zeros at their end. */
static void find_digits(double value, bool single, char text[SCIENTIFIC_SIZE])
{
    /* Any decimal of up to *_DIG digits survives a trip through a normal number. */
    int count = value < (single ? FLT_MIN : DBL_MIN) ? 1 : single ? FLT_DIG : DBL_DIG;
    int exponent;
    bool power_of_two = frexp(value, &exponent) == 0.5;
    for (; count <= DBL_DECIMAL_DIG; count++) {
        snprintf(text, SCIENTIFIC_SIZE, "%#.*e", count - 1, value);
        if (reads_back(text, value, single))
            return;
        /* Numbers lie twice as far apart above a power of two as below it, so the decimal above
         * may read back where the nearer one below does not. */
        if (power_of_two && count > 1 && text[count] < '9') {
            text[count]++;
            if (reads_back(text, value, single))
                return;
        }
    }
}

static void write_number(buffer *out, double value, bool single)
{
    assert(isfinite(value));
    char text[SCIENTIFIC_SIZE];
    find_digits(fabs(value), single, text);
    const char *suffix = strchr(text, 'e');
    int exponent = (int)strtol(suffix + 1, NULL, 10);

    text[1] = text[0];
    const char *digits = text + 1;
    int count = (int)(suffix - digits);
    while (count > 1 && digits[count - 1] == '0')
        count--;

    static const char zeros[] = "000000000000000";
    int whole = exponent + 1;
    if (signbit(value))
        buffer_putc(out, '-');
    if (exponent < -4 || exponent >= 16)
        buffer_printf(out, "%c%s%.*s%s", digits[0], count > 1 ? "." : "", count - 1, digits + 1,
                      suffix);
    else if (whole <= 0)
        buffer_printf(out, "0.%.*s%.*s", -whole, zeros, count, digits);
    else if (whole >= count)
        buffer_printf(out, "%.*s%.*s.0", count, digits, whole - count, zeros);
    else
        buffer_printf(out, "%.*s.%.*s", whole, digits, count - whole, digits + whole);
}

void json_write_double(buffer *out, double value)
{
    write_number(out, value, false);
}

void json_write_float(buffer *out, float value)
{
    write_number(out, value, true);
}
