/* The packets on a stretch of tape and the time they tell, without following the code.
 * One thread at a time. */
#pragma once

#include "decode/files/tape.h"
#include "decode/pt/clock.h"

#define PTA_LONGEST_PACKET 16
#define PTA_BAD_PACKET "an invalid trace packet"
#define PTA_PSB "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82"

/* What packets have said so far that later ones build on. */
struct pta_packet_state {
    uint64_t ip;
    uint64_t tsc;                   /* 0 if unknown */
    uint16_t crystal, fast_counter; /* as a TMA packet at that TSC would have them */
    uint8_t core_ratio;
    bool has_crystal, is_32_bit;
    bool after_psb; /* one came since user code last ran */
};

struct pta_scanner {
    const struct pta_tape *tape;
    const struct pta_pt_config *config;
    uint64_t at, end; /* on the tape */
    struct pta_pt_clock clock;
    uint64_t ip;
    bool in_user; /* tracing is on, in user code; a PSB+ tells it at its end */

    struct pta_pager pager;
    struct pt_packet_decoder *packets;
    uint8_t core_ratio;
    bool is_32_bit, after_psb, in_header, header_in_user, after_overflow;
    uint64_t window_from, window_to;
    uint8_t window[4096 + PTA_PT_PADDING];
};

/* NULL if memory is short. */
struct pta_scanner *pta_scanner_new(const struct pta_tape *tape, const struct pta_pt_config *config,
                                    struct pta_pager pager);
/* Forgets all that packets have said. */
void pta_scanner_reset(struct pta_scanner *scanner);
void pta_scanner_free(struct pta_scanner *scanner);

/* Goes on from a place in user code where the state was noted. */
void pta_scanner_resume(struct pta_scanner *scanner, uint64_t at,
                        const struct pta_packet_state *state);
/* Moves to the first PSB that lies between the two, outside user code until packets say otherwise;
 * false if there is none. Reading then goes on to ->end. */
bool pta_scanner_sync(struct pta_scanner *scanner, uint64_t from, uint64_t to);
/* Reads the packet at ->at. False at ->end, and at a damaged or cut packet, where ->at stays. */
bool pta_scanner_next(struct pta_scanner *scanner, struct pt_packet *packet);
/* Reads on, much faster, through up to `most` bytes of branches and timing packets that stay on one
 * side of the kernel. Returns how many, which may be none. */
size_t pta_scanner_skim(struct pta_scanner *scanner, size_t most);
/* The last `size` bytes read, if that was in user code and at one go. */
const uint8_t *pta_scanner_bytes(const struct pta_scanner *scanner, size_t size);
/* The TSC in the PSB+ at ->at, which doesn't move; 0 if it has none. */
uint64_t pta_scanner_peek_tsc(struct pta_scanner *scanner);
struct pta_packet_state pta_scanner_state(const struct pta_scanner *scanner);

#define PTA_RESUME_SIZE 80

/* Writes packets that bring a decoder to `state` and enable tracing at its IP. They include a PSB
 * only where the trace had one, as that ends return compression. Returns their size, or 0 if
 * memory is short. */
size_t pta_packets_resume(const struct pta_packet_state *state, uint8_t out[PTA_RESUME_SIZE]);
