#include "router/chat/syntax.h"

#include <string.h>

#define CALLS_BEGIN "<｜tool▁calls▁begin｜>"
#define CALL_BEGIN "<｜tool▁call▁begin｜>"
#define SEPARATOR "<｜tool▁sep｜>"
#define CALL_END "<｜tool▁call▁end｜>"
#define CALLS_END "<｜tool▁calls▁end｜>"

static const chat_syntax hermes = {
    .open = "<tool_call>",
    .closers = {"</tool_call>", "}"}, /* Small models close one brace too many. */
    .first = "",
    .before_name = "<tool_call>\n{\"name\": \"",
    .after_name = "\", \"arguments\": ",
    .after_arguments = "}\n</tool_call>",
    .between = "\n",
    .last = "",
};

static const chat_syntax deepseek_v3 = {
    .lead = CALLS_BEGIN,
    .open = CALL_BEGIN,
    .separator = SEPARATOR,
    .closers = {CALL_END, CALLS_END, "```"},
    .first = CALLS_BEGIN,
    .before_name = CALL_BEGIN "function" SEPARATOR,
    .after_name = "\n```json\n",
    .after_arguments = "\n```" CALL_END,
    .between = "\n",
    .last = CALLS_END,
};

static const chat_syntax deepseek_v31 = {
    .lead = CALLS_BEGIN,
    .open = CALL_BEGIN,
    .separator = SEPARATOR,
    .is_name_first = true,
    .closers = {CALL_END, CALLS_END},
    .first = CALLS_BEGIN,
    .before_name = CALL_BEGIN,
    .after_name = SEPARATOR,
    .after_arguments = CALL_END,
    .between = "",
    .last = CALLS_END,
};

static const chat_syntax llama3_json = {
    .open = "<|python_tag|>",
    .is_bare = true,
    .closers = {";", ","},
    .first = "",
    .before_name = "{\"name\": \"",
    .after_name = "\", \"parameters\": ",
    .after_arguments = "}",
    .between = "; ",
    .last = "",
};

static const chat_syntax list = {
    .lead = "[",
    .is_bare = true,
    .closers = {",", "]"},
    .first = "[",
    .before_name = "{\"name\": \"",
    .after_name = "\", \"arguments\": ",
    .after_arguments = "}",
    .between = ", ",
    .last = "]",
};

const chat_syntax *chat_syntax_of(chat_tool_style style)
{
    static const chat_syntax *const table[] = {
        [CHAT_TOOLS_HERMES] = &hermes,
        [CHAT_TOOLS_DEEPSEEK_V3] = &deepseek_v3,
        [CHAT_TOOLS_DEEPSEEK_V31] = &deepseek_v31,
        [CHAT_TOOLS_LLAMA3_JSON] = &llama3_json,
        [CHAT_TOOLS_LIST] = &list,
    };
    return table[style];
}

bool chat_is_function_name(const char *name, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)name[i] < ' ' || strchr("\"\\<{`\xc0", name[i])) /* C0: see json.h. */
            return false;
    return size > 0 && size <= CHAT_MAX_NAME_BYTES && name[0] != ' ' && name[size - 1] != ' ';
}
