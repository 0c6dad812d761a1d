#include "router/http/auth.h"

#include <sodium.h>
#include <string.h>

#include "router/http/exchange.h"

typedef struct {
    uint8_t bytes[crypto_generichash_BYTES];
} digest;

static const char BLANKS[] = " \t\r\n";

/* A key that came from a file may have blanks round it, which no header could carry. */
static digest digest_of(const char *text)
{
    text += strspn(text, BLANKS);
    size_t size = strlen(text);
    while (size > 0 && strchr(BLANKS, text[size - 1]))
        size--;
    digest d;
    crypto_generichash(d.bytes, sizeof d.bytes, (const uint8_t *)text, size, NULL, 0);
    return d;
}

/* Digests all have one length, so comparing them hides the length of a key too. */
static bool is_key(const option_list *keys, const char *offer)
{
    if (!offer || !offer[strspn(offer, BLANKS)])
        return false;
    digest offered = digest_of(offer);
    bool found = false;
    for (uint32_t i = 0; i < keys->count; i++) {
        digest key = digest_of(keys->items[i]);
        found |= sodium_memcmp(offered.bytes, key.bytes, sizeof key.bytes) == 0;
    }
    return found;
}

static const char *bearer_token(const char *authorization)
{
    static const char scheme[] = "Bearer ";
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return NULL;
    return authorization + strlen(scheme);
}

bool http_is_authorized(const option_list *keys, struct evhttp_request *request)
{
    return keys->count == 0 || is_key(keys, bearer_token(http_header(request, "Authorization"))) ||
           is_key(keys, http_header(request, "x-api-key"));
}
