#include "exporters/page/page.h"

/* From assets.S. */
extern const char pta_page_first_half[], pta_page_second_half[];

void pta_page_begin(struct pta_buffer *out)
{
    pta_buffer_text(out, pta_page_first_half);
}

void pta_page_end(struct pta_buffer *out)
{
    pta_buffer_text(out, pta_page_second_half);
}
