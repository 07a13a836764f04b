/* Whole messages over a non-blocking unix stream socket. One thread at a time. */
#pragma once

#include <sys/socket.h>

#include "decode/base/buffer.h"
#include "decode/base/util.h"
#include "decode/model/report.h"

#define PTA_MAX_MESSAGE (16 * PTA_MIB)
#define PTA_MAX_FILES 2

struct pta_message {
    uint32_t type;
    uint64_t request;
    struct pta_reader body;
};

/* A message is built in a buffer between these two. If memory ran out or it is too long, ending it
 * takes it out again, leaves the buffer usable, and returns false. */
size_t pta_message_begin(struct pta_buffer *out, uint32_t type, uint64_t request);
bool pta_message_end(struct pta_buffer *out, size_t start);
bool pta_message_add(struct pta_buffer *out, uint32_t type, uint64_t request, const void *body,
                     size_t size);
/* A message for each piece, or on failure none. `types` are of the first and the further ones. */
bool pta_message_add_report(struct pta_buffer *out, const uint32_t types[2], uint64_t request,
                            const struct pta_report *report);
/* All of them, or if memory is short none. */
bool pta_messages_append(struct pta_buffer *out, const struct pta_buffer *messages);
struct pta_reader pta_messages_in(const struct pta_buffer *buffer);
/* Takes the next message out of `all`; false if it holds no whole one. */
bool pta_message_take(struct pta_reader *all, struct pta_message *message);
/* False unless the body is exactly `size` bytes. */
bool pta_message_copy(const struct pta_message *message, void *to, size_t size);

struct pta_channel {
    int fd; /* -1 while closed */
    struct pta_buffer in, out;
    size_t taken, sent;
    /* Descriptors that arrive are dropped unless this is set. The owner sets those it takes to -1.
     */
    bool takes_files;
    int files[PTA_MAX_FILES];
};

/* Takes over `fd`. A channel that was open before sends its unfinished messages again, whole. */
void pta_channel_open(struct pta_channel *channel, int fd);
/* Closes the descriptors that arrived, and takes no more. */
void pta_channel_drop_files(struct pta_channel *channel);
/* Keeps the messages that were not sent in full. */
void pta_channel_close(struct pta_channel *channel);
void pta_channel_free(struct pta_channel *channel);

/* 1 with a message, valid until the next call; 0 if none has arrived; negative at the end of the
 * stream, or for a body longer than `limit`. */
int pta_channel_receive(struct pta_channel *channel, size_t limit, struct pta_message *message);
/* Whether a whole message has been read from the socket and not yet taken. */
bool pta_channel_has_message(const struct pta_channel *channel);
/* Sends what the socket takes of ->out. Negative if the other side is gone. */
int pta_channel_flush(struct pta_channel *channel);
/* Waits for a message until a CLOCK_MONOTONIC time; results as from pta_channel_receive. */
int pta_channel_await(struct pta_channel *channel, size_t limit, uint64_t deadline_ns,
                      struct pta_message *message);

/* Sends a short message past the queue, as the first on a connection. `files`, which may be NULL,
 * are sent up to the first negative one. */
bool pta_send_first(int fd, uint32_t type, const void *body, size_t size,
                    const int files[PTA_MAX_FILES]);
/* The process that connected, or that listens. Its user is -1 if the kernel doesn't say. */
struct ucred pta_peer(int fd);
/* For poll: the time left, rounded up; -1 for UINT64_MAX. */
int pta_ms_until(uint64_t deadline_ns);
