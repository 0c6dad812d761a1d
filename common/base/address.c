#include "base/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

enum { MAX_PORT = 65535 };

static void set_address(const struct sockaddr *source, socklen_t size, address *out)
{
    *out = (address){.size = size};
    memcpy(&out->storage, source, size);
    char host[INET6_ADDRSTRLEN] = "", port[sizeof "65535"] = "";
    getnameinfo(source, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(out->text, sizeof out->text, source->sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
             port);
}

status address_resolve(const char *host, unsigned port, address *out)
{
    if (port > MAX_PORT)
        return FAIL(STATUS_INVALID, "the port %u is not between 0 and %d", port, MAX_PORT);
    size_t size = strlen(host);
    bool bracketed = size > 2 && host[0] == '[' && host[size - 1] == ']';
    char *name = mem_printf("%.*s", (int)size - 2 * bracketed, host + bracketed);
    char service[sizeof "65535"];
    snprintf(service, sizeof service, "%u", port);

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int error = getaddrinfo(name, service, &hints, &found);
    free(name);
    if (error)
        return FAIL(STATUS_INVALID, "cannot find the host '%s': %s", host, gai_strerror(error));

    const struct addrinfo *best = found;
    for (const struct addrinfo *each = found->ai_next; each; each = each->ai_next)
        if (each->ai_family == AF_INET && best->ai_family != AF_INET)
            best = each;
    set_address(best->ai_addr, best->ai_addrlen, out);
    freeaddrinfo(found);
    return STATUS_OK;
}

status address_parse(const char *text, address *out)
{
    const char *colon = strrchr(text, ':');
    if (!colon || colon == text || !colon[1] || strchr(text, '/') ||
        colon[1 + strspn(colon + 1, "0123456789")])
        return FAIL(STATUS_INVALID, "'%s' is not HOST:PORT, such as 127.0.0.1:7000", text);
    if (strchr(text, ':') != colon && (text[0] != '[' || colon[-1] != ']'))
        return FAIL(STATUS_INVALID, "'%s' needs brackets round its IPv6 host, as in [::1]:7000",
                    text);
    unsigned long port = strtoul(colon + 1, NULL, 10);
    if (port > MAX_PORT)
        return FAIL(STATUS_INVALID, "the port of '%s' is not between 0 and %d", text, MAX_PORT);

    char *host = mem_printf("%.*s", (int)(colon - text), text);
    status result = address_resolve(host, port, out);
    free(host);
    return result;
}

status address_of_socket(int fd, address *out)
{
    struct sockaddr_storage storage = {0};
    socklen_t size = sizeof storage;
    if (getsockname(fd, (struct sockaddr *)&storage, &size) != 0)
        return FAIL(STATUS_SYSTEM, "cannot learn a socket's address: %s", strerror(errno));
    set_address((struct sockaddr *)&storage, size, out);
    return STATUS_OK;
}

bool address_is_loopback(const address *a)
{
    if (a->storage.ss_family == AF_INET) {
        const struct in_addr *host = &((const struct sockaddr_in *)&a->storage)->sin_addr;
        return ntohl(host->s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    }
    const struct in6_addr *host = &((const struct sockaddr_in6 *)&a->storage)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(host) ||
           (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

status address_parse_link(const char *flag, const char *text, address *out)
{
    address parsed;
    status result = address_parse(text, &parsed);
    if (result != STATUS_OK)
        return FAIL(result, "%s: %s", flag, status_message());
    if (!address_is_loopback(&parsed))
        return FAIL(STATUS_UNSUPPORTED,
                    "%s: %s is not a loopback address. Links between routers and workers have no "
                    "authentication, so they stay on one host: use 127.0.0.1 or [::1]",
                    flag, text);
    *out = parsed;
    return STATUS_OK;
}

status address_parse_peer(const char *flag, const char *text, address *out)
{
    address parsed;
    TRY(address_parse_link(flag, text, &parsed));
    if (strcmp(strrchr(parsed.text, ':'), ":0") == 0)
        return FAIL(STATUS_INVALID, "%s: %s cannot be dialled; give the real port in place of 0",
                    flag, text);
    *out = parsed;
    return STATUS_OK;
}
