/* The web page as one file. With nothing between its two halves it holds no data, and asks the
 * agent that served it. Any thread. */
#pragma once

#include "decode/base/buffer.h"

#define PTA_HTML_TYPE "text/html; charset=utf-8"

void pta_page_begin(struct pta_buffer *out);
void pta_page_end(struct pta_buffer *out);
