/* parsing.h: what to look for in one request's replies. */
#ifndef ROUTER_CHAT_PARSING_H
#define ROUTER_CHAT_PARSING_H

#include <stdbool.h>
#include <stdint.h>

/* The words of --reasoning-parser and --tool-call-parser, in the order of the enums. */
#define CHAT_REASONING_STYLES "none|deepseek_r1|qwen3"
#define CHAT_TOOL_STYLES "none|hermes|deepseek_v3|deepseek_v31|llama3_json"

typedef enum { CHAT_REASONING_NONE, CHAT_REASONING_R1, CHAT_REASONING_QWEN3 } chat_reasoning_style;

typedef enum {
    CHAT_TOOLS_NONE,
    CHAT_TOOLS_HERMES,
    CHAT_TOOLS_DEEPSEEK_V3,
    CHAT_TOOLS_DEEPSEEK_V31,
    CHAT_TOOLS_LLAMA3_JSON,
    CHAT_TOOLS_LIST, /* No model's own: a JSON array, for calls that a grammar forces. */
} chat_tool_style;

/* Whether a reply begins with reasoning. */
typedef enum {
    CHAT_THINKING_NONE,
    CHAT_THINKING_POSSIBLE, /* If it opens with the tag. */
    CHAT_THINKING_EXPECTED, /* Likewise, and it should. */
    CHAT_THINKING_BEGUN,    /* With the tag or without. */
} chat_thinking;

/* Zeroed, all text is content. */
typedef struct {
    chat_thinking thinking;
    bool hides_reasoning;
    bool has_gate; /* The reasoning cannot end before the token `gate` has been seen. */
    uint32_t gate;

    /* A grammar shapes what follows the reasoning. It puts CHAT_THINK_GAP first, and its text
     * must come out exactly. */
    bool is_constrained;

    chat_tool_style tools;
    bool one_call;    /* Any after the first are dropped. */
    bool calls_first; /* None is looked for once there is content. */
    char *function;   /* Unless NULL, all that follows the reasoning is a call's arguments. */
} chat_parsing;

#endif
