/* welcome.h: what the router says on standard output when it can first serve. */
#ifndef ROUTER_WELCOME_H
#define ROUTER_WELCOME_H

#include "router/http/server.h"

/* The line that scripts written for vLLM wait for, and a curl command that holds no key. */
void welcome_print(const http_config *config, const address *at);

#endif
