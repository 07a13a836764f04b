/* Any thread. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "decode/base/buffer.h"

/* Readers merge messages that follow each other, so a long one can be written in pieces. */
static inline void pta_add_message(struct pta_buffer *out, const ProtobufCMessage *message)
{
    char *room = pta_buffer_room(out, protobuf_c_message_get_packed_size(message));
    if (room)
        out->size += protobuf_c_message_pack(message, (uint8_t *)room);
}
