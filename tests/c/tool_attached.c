/* tool_client.c as a static program. */
#define ATTACH
#include "tool_client.c"
