/* The code that is copied into a target, and the data that follows it one page on.
 * payload.S includes this file too. */
#pragma once

#define PTA_PAYLOAD_CODE_SIZE 4096
#define PTA_PAYLOAD_SIZE (4 * 4096)
#define PTA_HELPER_NAME "ptagent-helper"
/* The helper's descriptors, by the order in which it makes its pipes. */
#define PTA_HELPER_REQUESTS 0
#define PTA_HELPER_REPLIES 3

#define PTA_PAYLOAD_ERRNO_LOCATION 0
#define PTA_PAYLOAD_PTHREAD_CREATE 8
#define PTA_PAYLOAD_PTHREAD_DETACH 16
#define PTA_PAYLOAD_MUNMAP 24
#define PTA_PAYLOAD_CALL_AND_RETURN 32
#define PTA_PAYLOAD_THREAD 40
#define PTA_PAYLOAD_CREATE_ERROR 48
#define PTA_PAYLOAD_RETURNED 52
#define PTA_PAYLOAD_MESSAGE 64

#define PTA_MESSAGE_SIZE (10 * 1024)
#define PTA_MESSAGE_DATA 48

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

struct pta_payload_data {
    uint64_t errno_location, pthread_create, pthread_detach, munmap, call_and_return;
    uint64_t thread;
    int32_t create_error;
    uint32_t returned; /* the borrowed thread has left the code */
};

/* A request to call a function. The reply is the same message, as the call left it. */
struct pta_message {
    uint64_t function_or_result;
    uint64_t arguments[3];
    int32_t error_number, unused[3];
    char data[PTA_MESSAGE_SIZE - PTA_MESSAGE_DATA];
};

_Static_assert(offsetof(struct pta_payload_data, returned) == PTA_PAYLOAD_RETURNED, "layout");
_Static_assert(offsetof(struct pta_message, data) == PTA_MESSAGE_DATA, "layout");
_Static_assert(PTA_PAYLOAD_CODE_SIZE + PTA_PAYLOAD_MESSAGE + PTA_MESSAGE_SIZE <= PTA_PAYLOAD_SIZE,
               "layout");

/* The borrowed thread enters at the start. */
extern const unsigned char pta_payload_start[], pta_payload_end[];
#endif
